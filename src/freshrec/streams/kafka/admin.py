"""Creates and describes Kafka's topics, and looks up offsets and consumer groups."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec
from kafka.errors import KafkaError, TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code

from freshrec.core.errors import Unavailable
from freshrec.core.settings.cluster import KafkaSettings
from freshrec.streams.kafka.connection import MAX_MESSAGE_BYTES, AccessDenied, client_options, kafka_errors

NO_TOPIC_ID = str(None)  # brokers before Kafka 2.8 give none

Partition = tuple[str, int]


class TopicInfo(NamedTuple):
    identity: str  # changes if the topic is deleted and made again, unless it is NO_TOPIC_ID
    partitions: int
    operations: Sequence[str] | None  # that the ACLs allow, such as "READ"; None if the broker does not tell

    def replaces(self, identity: str) -> bool:
        """Whether this is known to be another topic than the one that had `identity`."""
        return identity != self.identity and NO_TOPIC_ID not in (identity, self.identity)


class KafkaAdmin:
    """An admin client that connects on first use, and again after a failure."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings, self._options = settings, client_options(settings)
        self._lock = threading.RLock()
        self._admin: Any = None

    def create_topics(self) -> TopicInfo:
        """Creates the topics of events, dead letters, requests and replies if missing. Describes that of events."""
        settings = self.settings
        sizes = dict.fromkeys((settings.topic, settings.requests), settings.partitions)
        self.create(sizes | dict.fromkeys((settings.sibling_topic("dead"), settings.replies), 1))
        return self.describe([settings.topic])[settings.topic]

    def create(self, partitions: Mapping[str, int], configs: Mapping[str, str] | None = None) -> None:
        """Creates those of the topics that are missing."""
        with self._client("Describe", "topics") as admin:
            existing = set(admin.list_topics())
        # The broker's clock dates each record, because a producer's may be wrong.
        common = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": str(MAX_MESSAGE_BYTES)}
        options = {"replication_factor": self.settings.replicas or -1, "configs": {**common, **(configs or {})}}
        for name in [name for name in partitions if name not in existing]:
            with self._client("Describe or Create", f"the topic {name}") as admin:
                try:
                    admin.create_topics({name: options | {"num_partitions": partitions[name]}}, wait_for_metadata=True)
                except TopicAlreadyExistsError:
                    admin.wait_for_topics([name])

    def describe(self, topics: Sequence[str]) -> dict[str, TopicInfo]:
        with self._client("Describe", "topics") as admin:
            found = admin.describe_topics(list(topics))
        infos = {}
        for topic in found:
            name, error = topic["name"], for_code(topic["error_code"])
            if error is TopicAuthorizationFailedError:
                raise AccessDenied("Describe or Read", f"the topic {name}")
            if topic["error_code"]:
                raise Unavailable(f"Kafka has no topic {name}, or cannot serve it ({error.__name__})")
            operations = topic.get("authorized_operations") or None
            infos[name] = TopicInfo(str(topic.get("topic_id")), len(topic["partitions"]), operations)
        return infos

    def check_access(self, operation: str, topics: Sequence[str]) -> None:
        """A consumer that may describe a topic but not read it would otherwise just seem idle."""
        for name, info in self.describe(topics).items():
            if info.operations is not None and operation.upper() not in info.operations:
                raise AccessDenied(operation, f"the topic {name}")

    def cleanup_policy(self, topic: str) -> str:
        with self._client("DescribeConfigs", f"the topic {topic}") as admin:
            found = admin.describe_configs([ConfigResource("TOPIC", topic, ["cleanup.policy"])], config_filter="all")
        return found["topic"][topic]["cleanup.policy"]["value"]

    def offsets(self, topics: Mapping[str, TopicInfo], latest: bool) -> dict[Partition, int]:
        spec = OffsetSpec.LATEST if latest else OffsetSpec.EARLIEST
        return self._list_offsets({(name, n): spec for name, info in topics.items() for n in range(info.partitions)})

    def offset_after(self, partition: Partition, timestamp: int) -> int | None:
        """The offset of the first record that is dated later than `timestamp`, if there is one."""
        offset = self._list_offsets({partition: timestamp + 1})[partition]
        return offset if offset >= 0 else None

    def group_offsets(self, group: str) -> dict[Partition, int]:
        with self._client("Read", f"the group {group}") as admin:
            return {tuple(tp): found.offset for tp, found in admin.list_group_offsets(group)[group].items()}

    def group_clients(self, group: str) -> list[str]:
        """The client id of each member."""
        self.group_offsets(group)  # raises for a missing ACL, which `describe_groups` does not
        with self._client("Read", f"the group {group}") as admin:
            return [member["client_id"] for member in admin.describe_groups([group])[group]["members"]]

    def close(self) -> None:
        with self._lock:
            admin, self._admin = self._admin, None
        if admin:
            admin.close()

    def _list_offsets(self, specs: Mapping[Partition, Any]) -> dict[Partition, int]:
        wanted = {TopicPartition(*partition): spec for partition, spec in specs.items()}
        with self._client("Describe", f"the topics {', '.join(sorted({topic for topic, _ in specs}))}") as admin:
            found = admin.list_partition_offsets(wanted, "read_committed")
        return {(tp.topic, tp.partition): each.offset for tp, each in found.items()}

    @contextmanager
    def _client(self, operation: str, resource: str) -> Iterator[Any]:
        with self._lock, kafka_errors(operation, resource):
            self._admin = self._admin or KafkaAdminClient(**self._options)
            try:
                yield self._admin
            except KafkaError:
                self._admin, broken = None, self._admin
                broken.close()
                raise
