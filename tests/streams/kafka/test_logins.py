"""Kafka with SASL, client certificates and ACLs, and Redis with a password over TLS, on real servers."""

import subprocess
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from freshrec.core.config import make_settings
from freshrec.core.errors import FreshrecError, InputError, StateError, Unavailable
from freshrec.core.intake import check_events
from freshrec.streams.kafka.catalogue_topic import CatalogueTopic
from freshrec.streams.kafka.log import KafkaLog
from freshrec.streams.runtime.scaled import ScaledRuntime
from freshrec.streams.stores.redis_store import RedisStore
from tools.cluster import Cluster, eventually, known_stream
from tools.services import Kafka, Redis, free_port

KAFKA_PASSWORD, REDIS_PASSWORD = "kafka-s3cret", "redis-s3cret"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")


@pytest.fixture(scope="module")
def secured(kafka, redis_server, program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    key, certificate, both = folder / "key.pem", folder / "certificate.pem", folder / "both.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    kafka_port, redis_port, mutual_port = free_port(), free_port(), free_port()
    users = f'user_site="{KAFKA_PASSWORD}" user_limited="{KAFKA_PASSWORD}"'
    login = f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
        **{f"listener.name.sasl_ssl.{name.lower()}.sasl.jaas.config": scram for name in SCRAM},
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:site;User:CN=test",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
    }
    tls = [
        "--tls-port",
        str(redis_port),
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        key,
        "--tls-auth-clients",
        "no",
    ]
    with (
        Kafka(
            folder / "kafka", listeners={"SASL_SSL": kafka_port, "SSL": mutual_port}, properties=properties
        ) as broker,
        Redis(folder / "redis", arguments=[*tls, "--requirepass", REDIS_PASSWORD]),
        closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin,
    ):
        for name in SCRAM:
            admin.alter_user_scram_credentials([UserScramCredentialUpsertion("site", name, KAFKA_PASSWORD)])
        yield kafka_port, redis_port, certificate, key, mutual_port, admin


@pytest.fixture
def settings(cluster, secured):
    kafka_port, redis_port, certificate, *_ = secured
    cluster.kafka.servers, cluster.kafka.ca_file = f"127.0.0.1:{kafka_port}", str(certificate)
    cluster.kafka.username, cluster.kafka.password = "site", KAFKA_PASSWORD
    cluster.redis.url = f"rediss://:{REDIS_PASSWORD}@127.0.0.1:{redis_port}?ssl_ca_certs={certificate}"
    return cluster


@pytest.mark.parametrize("login", ["PLAIN", *SCRAM, "certificate"])
def test_events_flow_with_logins_and_tls(settings, secured, compiled, tmp_path, monkeypatch, login):
    kafka, (_, _, certificate, key, mutual_port, _) = settings.kafka, secured
    if login == "certificate":  # and neither `tls` nor `ca_file`
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        kafka.servers, kafka.ca_file, kafka.username = f"127.0.0.1:{mutual_port}", None, None
        kafka.certificate_file, kafka.key_file = str(certificate), str(key)
    else:
        kafka.sasl = login
    events = known_stream(500)
    with Cluster(settings, tmp_path) as running, ScaledRuntime(settings) as runtime:
        worker = running.start()
        runtime.ingest(check_events(events, settings.weights), "test")
        running.assert_exact(events)
        assert "s3cret" not in running.output(worker)


def test_a_broker_that_wants_a_certificate_refuses_a_client_with_none(settings, secured):
    settings.kafka.servers, settings.kafka.username = f"127.0.0.1:{secured[4]}", None
    with closing(KafkaLog(settings.kafka)) as log, pytest.raises(Unavailable):
        log.create_topics()
    with pytest.raises(InputError, match="key_file needs certificate_file"):
        make_settings({"kafka": {"key_file": "key.pem"}})


def test_each_missing_acl_is_named_and_the_worker_goes_on_once_it_is_granted(settings, secured, compiled, tmp_path):
    def grant(kind, operation):
        pattern = ResourcePattern(ResourceType[kind], settings.redis.prefix, ACLResourcePatternType.PREFIXED)
        secured[-1].create_acls([ACL("User:limited", "*", ACLOperation[operation], ACLPermissionType.ALLOW, pattern)])

    events, kafka = known_stream(100), settings.kafka
    with Cluster(settings, tmp_path) as running:
        running.send(events)
        CatalogueTopic(running.log).create()
        kafka.username = "limited"
        worker = running.start()
        for named, granted in (
            (f"Describe or Create the topic {kafka.topic}", ("TOPIC", "DESCRIBE")),
            (f"Write the topic {kafka.sibling_topic('catalogue')}", ("TOPIC", "WRITE")),
            (f"Read the topic {kafka.topic}", ("TOPIC", "READ")),
            (f"Read the group {kafka.sibling_topic('workers')}", ("GROUP", "READ")),
        ):
            eventually(lambda named=named: named in running.output(worker), what=named)
            grant(*granted)
        running.assert_exact(events)


def test_a_wrong_password_is_reported_without_being_shown(settings, tmp_path):
    settings.kafka.password = "wrong-s3cret"
    with Cluster(settings, tmp_path) as running:
        worker = running.start()
        eventually(lambda: "Kafka" in running.output(worker))
        assert "s3cret" not in running.output(worker)
    settings.redis.url = settings.redis.url.replace(REDIS_PASSWORD, "wrong-s3cret")
    with pytest.raises(StateError, match="refused the login") as refusal:
        ScaledRuntime(settings)
    assert "s3cret" not in str(refusal.value)


def test_a_server_with_an_unknown_certificate_is_not_trusted(settings):
    settings.kafka.ca_file, settings.kafka.tls = None, True
    with closing(KafkaLog(settings.kafka)) as log, pytest.raises(FreshrecError):
        log.create_topics()
    settings.redis.url = settings.redis.url.partition("?")[0]
    with closing(RedisStore(settings.redis)) as store, pytest.raises(Unavailable, match="certificate"):
        store.head()
