# freshrec on Kafka and Redis, on one host. docs/deploy.md says how to run it.
name: freshrec

x-redis-password: &redis-password ${REDIS_PASSWORD:?set it to letters and digits, as from openssl rand -hex 24}
x-redis-url: &redis-url redis://:${REDIS_PASSWORD}@redis:6379

x-freshrec: &freshrec
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 1m
  networks: [inside]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
  environment:
    FRESHREC_REDIS: *redis-url  # not a flag, which would show the password to every user of the host
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
    interval: 10s
    timeout: 5s
    start_period: 3m

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    networks: [inside]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      start_period: 1m

  redis:
    image: redis:7
    restart: unless-stopped
    networks: [inside]
    volumes: ["redis:/data"]
    command:
      - redis-server
      - --port
      - "6379"
      - --bind
      - 0.0.0.0
      - --dir
      - /data
      - --requirepass
      - *redis-password
      - --appendonly
      - "yes"
      - --maxmemory
      - ${REDIS_MAXMEMORY:-4gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: *redis-password
    healthcheck:
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 5s
      timeout: 5s
      start_period: 1m

  worker:
    <<: *freshrec
    command: [freshrec, worker, --kafka, "kafka:9092", --port, "8000"]

  trainer:
    <<: *freshrec
    command: [freshrec, trainer, --kafka, "kafka:9092", --port, "8000"]

  server:
    <<: *freshrec
    command: [freshrec, serve, --kafka, "kafka:9092", --host, 0.0.0.0, --port, "8000"]
    networks: [inside, outside]
    ports: ["${PUBLISH:-127.0.0.1:8000}:8000"]
    environment:
      FRESHREC_REDIS: *redis-url
      FRESHREC_SERVER_ADMIN_KEYS: ${FRESHREC_SERVER_ADMIN_KEYS:?set it to a long random key, as from openssl rand -hex 24}
      FRESHREC_SERVER_READ_KEYS: ${FRESHREC_SERVER_READ_KEYS:-}
      FRESHREC_SERVER_FEEDBACK_KEYS: ${FRESHREC_SERVER_FEEDBACK_KEYS:-}
      FRESHREC_SERVER_PAGE_KEYS: ${FRESHREC_SERVER_PAGE_KEYS:-}
      FRESHREC_SERVER_TOKEN_SECRETS: ${FRESHREC_SERVER_TOKEN_SECRETS:-}

networks:
  inside: {internal: true}
  outside: {}

volumes:
  kafka: {}
  redis: {}
