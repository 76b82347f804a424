"""Drives confluent-kafka through one scenario, and exits with an error if the server surprises it.

Usage: scenarios.py SCENARIO BOOTSTRAP CLIENT_ID TOPIC
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    OFFSET_INVALID,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

PATIENCE_S = 60
GROUP_PARTITIONS = 4
SCENARIO, BOOTSTRAP, CLIENT_ID, TOPIC = sys.argv[1:]
GROUP = f"{TOPIC}-group"
NOW_MS = int(time.time() * 1000)
BASE: dict[str, Any] = {"bootstrap.servers": BOOTSTRAP, "client.id": CLIENT_ID}
ADMIN = AdminClient(BASE)


@dataclass
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: Any = field(default_factory=list)
    timestamp: int = NOW_MS
    partition: int = 0


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"{what}: got {got!r:.500}, want {want!r:.500}")


def expect_error(what: str, future: Future[Any], code: int) -> None:
    error = future.exception(PATIENCE_S)
    expect(what, error.args[0].code() if isinstance(error, KafkaException) else error, code)


def wait_until(what: str, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def partition_count(topic: str) -> int:
    listed = ADMIN.list_topics(timeout=PATIENCE_S).topics
    return len(listed[topic].partitions) if topic in listed else 0


def create(topic: str, partitions: int, config: dict[str, str] | None = None) -> None:
    ADMIN.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result(PATIENCE_S)
    wait_until(f"{topic} to be listed", lambda: partition_count(topic) == partitions)


def numbered(count: int, partitions: int = 1, first: int = 0) -> list[Record]:
    return [Record(str(i).encode(), partition=i % partitions) for i in range(first, first + count)]


def produce(topic: str, records: list[Record], settings: dict[str, Any] | None = None) -> list[int | None]:
    """Returns the offsets that were acknowledged."""
    producer = Producer(BASE | {"enable.idempotence": True, "linger.ms": 100} | (settings or {}))
    producer.list_topics(topic, PATIENCE_S)  # Records that wait for metadata are not batched reliably.
    reports: list[tuple[KafkaError | None, Message]] = []
    for record in records:
        producer.produce(topic, on_delivery=lambda error, message: reports.append((error, message)), **vars(record))
    expect("records left unsent", producer.flush(PATIENCE_S), 0)
    expect("delivery errors", [error for error, _ in reports if error], [])
    return [message.offset() for _, message in reports]


def new_consumer(settings: dict[str, Any] | None = None) -> Consumer:
    settings = settings or {}
    defaults = {
        "group.id": GROUP,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "check.crcs": True,
        "fetch.wait.max.ms": 100,
    }
    if "group.protocol" not in settings:  # Under KIP-848 the server sets the interval.
        defaults["heartbeat.interval.ms"] = 200
    return Consumer(BASE | defaults | settings)


def take(consumer: Consumer, count: int, timeout_s: float) -> list[Message]:
    messages = consumer.consume(count, timeout_s)
    expect("consumer errors", [m.error() for m in messages if m.error()], [])
    return messages


def read(topic: str, count: int, offset: int = OFFSET_BEGINNING) -> list[Record]:
    consumer = new_consumer()
    consumer.assign([TopicPartition(topic, 0, offset)])
    messages = take(consumer, count, PATIENCE_S)
    consumer.close()
    return [Record(m.value(), m.key(), m.headers() or [], m.timestamp()[1]) for m in messages]


class Member:
    """A group member that keeps what it was given and what it had to give up."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.values: list[bytes | None] = []
        self.revoked: set[int] = set()
        self.consumer = new_consumer(settings)
        self.consumer.subscribe([TOPIC], on_revoke=lambda _, lost: self.revoked.update(p.partition for p in lost))

    def poll(self) -> None:
        if messages := take(self.consumer, 100, 0.02):
            self.values += [m.value() for m in messages]
            self.consumer.commit(asynchronous=False)

    def owned(self) -> set[int]:
        return {p.partition for p in self.consumer.assignment()}


def poll_until(what: str, members: list[Member], done: Callable[[], bool]) -> None:
    def step() -> bool:
        for member in members:
            member.poll()
        return done()

    wait_until(what, step)


def share(first_settings: dict[str, Any], second_settings: dict[str, Any]) -> tuple[Member, Member]:
    """Has a second member join the first, and checks that they split the partitions and the records."""
    create(TOPIC, GROUP_PARTITIONS)
    first = Member(first_settings)
    poll_until("the first assignment", [first], lambda: len(first.owned()) == GROUP_PARTITIONS)
    second = Member(second_settings)
    both = [first, second]
    poll_until("an even split", both, lambda: len(first.owned()) == len(second.owned()) == GROUP_PARTITIONS // 2)
    expect("partitions owned twice", first.owned() & second.owned(), set())
    sent = numbered(40, GROUP_PARTITIONS)
    produce(TOPIC, sent)
    poll_until("the records", both, lambda: len(first.values) + len(second.values) >= len(sent))
    for member in both:
        expect_values(member, [r for r in sent if r.partition in member.owned()])
    return first, second


def expect_values(member: Member, want: list[Record]) -> None:
    expect("a member's records", sorted(member.values, key=repr), sorted((r.value for r in want), key=repr))
    member.values.clear()


def carry_on(members: list[Member]) -> None:
    """Checks that the members get new records, and none that the group has committed."""
    sent = numbered(40, GROUP_PARTITIONS, first=40)
    produce(TOPIC, sent)
    poll_until("the later records", members, lambda: sum(len(m.values) for m in members) >= len(sent))
    for member in members:
        expect_values(member, [r for r in sent if r.partition in member.owned()])
    for member in members:
        member.consumer.close()


def codecs() -> None:
    sent = [Record(b"compressible " * 50 + str(i).encode(), str(i).encode(), timestamp=NOW_MS + i) for i in range(200)]
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        topic = f"{TOPIC}-{codec}"
        create(topic, 1)
        expect(f"{codec} offsets", produce(topic, sent, {"compression.type": codec}), list(range(len(sent))))
        expect(f"{codec} records", read(topic, len(sent)), sent)


def records() -> None:
    sent = [
        Record(b"no key"),
        Record(None, b"no value"),
        Record(None, None),
        Record(b"", b""),
        Record(bytes(range(256)), b"\x00\xff"),
        Record(b"headers", headers=[("twice", b"1"), ("twice", b"2"), ("null", None), ("empty", b""), ("é", b"\x00")]),
    ]
    create(TOPIC, 1)
    produce(TOPIC, sent)
    expect("records", read(TOPIC, len(sent)), sent)


def idempotence() -> None:
    """The caller loses some of the replies, and then looks for duplicates."""
    create(TOPIC, 1)
    produce(TOPIC, numbered(1000), {"batch.num.messages": 10, "linger.ms": 0, "reconnect.backoff.max.ms": 200})


def eager() -> None:
    settings = {"partition.assignment.strategy": "range"}
    first, second = share(settings, settings)
    expect("partitions revoked", first.revoked, set(range(GROUP_PARTITIONS)))
    second.consumer.close()
    poll_until("the partitions to return", [first], lambda: len(first.owned()) == GROUP_PARTITIONS)
    carry_on([first])


def cooperative() -> None:
    settings = {"partition.assignment.strategy": "cooperative-sticky"}
    first, second = share(settings, settings)
    expect("partitions revoked", first.revoked, second.owned())
    second.consumer.close()
    poll_until("the partitions to return", [first], lambda: len(first.owned()) == GROUP_PARTITIONS)
    carry_on([first])


def consumer_protocol() -> None:
    settings = {"group.protocol": "consumer"}
    first, second = share(settings, settings)
    expect("partitions revoked", first.revoked, second.owned())
    group = ADMIN.describe_consumer_groups([GROUP])[GROUP].result(PATIENCE_S)
    expect("the group", (group.type.name, group.partition_assignor), ("CONSUMER", "uniform"))
    second.consumer.close()
    poll_until("the partitions to return", [first], lambda: len(first.owned()) == GROUP_PARTITIONS)
    carry_on([first])


def static() -> None:
    first, second = share({"group.instance.id": "first"}, {"group.instance.id": "second"})
    owned = second.owned()
    first.revoked.clear()
    second.consumer.close()
    restarted = Member({"group.instance.id": "second"})
    poll_until("the member to return", [first, restarted], lambda: bool(restarted.owned()))
    expect("partitions after a restart", restarted.owned(), owned)
    expect("partitions revoked from the other member", first.revoked, set())
    carry_on([first, restarted])


def commits() -> None:
    create(TOPIC, 2)
    produce(TOPIC, numbered(10))
    consumer = new_consumer()
    consumer.commit(offsets=[TopicPartition(TOPIC, 0, 7, "a note")], asynchronous=False)
    consumer.close()
    consumer = new_consumer()
    committed = consumer.committed([TopicPartition(TOPIC, 0), TopicPartition(TOPIC, 1)], PATIENCE_S)
    expect("commits", [(p.offset, p.metadata) for p in committed], [(7, "a note"), (OFFSET_INVALID, None)])
    consumer.subscribe([TOPIC])
    expect("offsets after the commit", [m.offset() for m in take(consumer, 3, PATIENCE_S)], [7, 8, 9])
    consumer.close()


def times() -> None:
    create(TOPIC, 1)
    sent = [Record(b"x" * 100, timestamp=NOW_MS + delta) for delta in (10, 20, 50, 30, 60, 70)]
    produce(TOPIC, sent[:4], {"compression.type": "lz4"})
    produce(TOPIC, sent[4:])
    consumer = new_consumer()
    for delta, want in ((0, 0), (20, 1), (21, 2), (30, 2), (51, 4), (70, 5), (71, OFFSET_END)):
        [found] = consumer.offsets_for_times([TopicPartition(TOPIC, 0, NOW_MS + delta)], PATIENCE_S)
        expect(f"the offset at +{delta} ms", (found.error, found.offset), (None, want))
    expect("watermarks", consumer.get_watermark_offsets(TopicPartition(TOPIC, 0), PATIENCE_S), (0, len(sent)))
    consumer.close()
    expect("records from inside a batch", read(TOPIC, 4, offset=2), sent[2:])


def transactional_producer() -> Producer:
    producer = Producer(BASE | {"transactional.id": TOPIC})
    producer.init_transactions(PATIENCE_S)
    return producer


def begin(producer: Producer, value: bytes) -> None:
    """Begins a transaction that has written the value to both partitions."""
    producer.begin_transaction()
    for partition in range(2):
        producer.produce(TOPIC, value, partition=partition)
    expect("records left unsent", producer.flush(PATIENCE_S), 0)


def transactions() -> None:
    create(TOPIC, 2)
    producer, consumer = transactional_producer(), new_consumer()
    for value, offset, end in (
        (b"committed", 1, producer.commit_transaction),
        (b"aborted", 2, producer.abort_transaction),
    ):
        begin(producer, value)
        offsets = [TopicPartition(TOPIC, 0, offset)]
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), PATIENCE_S)
        end(PATIENCE_S)
        expect("the commit", consumer.committed([TopicPartition(TOPIC, 0)], PATIENCE_S)[0].offset, 1)
    consumer.close()

    begin(producer, b"fenced")
    successor = transactional_producer()
    try:
        producer.commit_transaction(PATIENCE_S)
    except KafkaException as error:
        expect("the fenced producer's error", error.args[0].code(), KafkaError._FENCED)
    else:
        raise AssertionError("a fenced producer committed")
    begin(successor, b"last")
    successor.commit_transaction(PATIENCE_S)

    visible = {
        "read_committed": [b"committed", b"last"],
        "read_uncommitted": [b"committed", b"aborted", b"fenced", b"last"],
    }
    for level, want in visible.items():
        consumer = new_consumer({"isolation.level": level})
        consumer.assign([TopicPartition(TOPIC, partition, OFFSET_BEGINNING) for partition in range(2)])
        messages = take(consumer, 2 * len(want), PATIENCE_S)
        expect(level, [[m.value() for m in messages if m.partition() == p] for p in range(2)], [want, want])
        consumer.close()


def admin_topics() -> None:
    cluster = ADMIN.describe_cluster().result(PATIENCE_S)
    expect("the cluster ID", cluster.cluster_id, ADMIN.list_topics(timeout=PATIENCE_S).cluster_id)
    expect("brokers", sorted(f"{n.host}:{n.port}" for n in cluster.nodes), sorted(BOOTSTRAP.split(",")))

    create(TOPIC, 2, {"retention.ms": "3600000"})
    expect_error("creating twice", ADMIN.create_topics([NewTopic(TOPIC, 1)])[TOPIC], KafkaError.TOPIC_ALREADY_EXISTS)
    expect_error("a bad name", ADMIN.create_topics([NewTopic("a b", 1)])["a b"], KafkaError.TOPIC_EXCEPTION)
    ADMIN.create_partitions([NewPartitions(TOPIC, 3)])[TOPIC].result(PATIENCE_S)
    wait_until("the new partition", lambda: partition_count(TOPIC) == 3)
    expect_error("shrinking", ADMIN.create_partitions([NewPartitions(TOPIC, 1)])[TOPIC], KafkaError.INVALID_PARTITIONS)

    resource = ConfigResource(ResourceType.TOPIC, TOPIC)
    configs = ADMIN.describe_configs([resource])[resource].result(PATIENCE_S)
    described = [(configs[name].value, configs[name].is_default) for name in ("retention.ms", "cleanup.policy")]
    expect("configs", described, [("3600000", False), ("delete", True)])

    produce(TOPIC, numbered(5))
    [latest] = ADMIN.list_offsets({TopicPartition(TOPIC, 0): OffsetSpec.latest()}).values()
    expect("the end offset", latest.result(PATIENCE_S).offset, 5)

    ADMIN.delete_topics([TOPIC])[TOPIC].result(PATIENCE_S)
    wait_until("the topic to go", lambda: partition_count(TOPIC) == 0)
    expect_error("deleting twice", ADMIN.delete_topics([TOPIC])[TOPIC], KafkaError.UNKNOWN_TOPIC_OR_PART)


def admin_groups() -> None:
    def listed() -> bool:
        groups = ADMIN.list_consumer_groups().result(PATIENCE_S)
        expect("errors in the list of groups", groups.errors, [])
        return GROUP in [group.group_id for group in groups.valid]

    create(TOPIC, 2)
    produce(TOPIC, numbered(4, 2))
    member = Member({})
    poll_until("the records", [member], lambda: len(member.values) == 4)
    expect("the group is listed", listed(), True)
    group = ADMIN.describe_consumer_groups([GROUP])[GROUP].result(PATIENCE_S)
    expect("the group", (group.state.name, group.partition_assignor), ("STABLE", "range"))
    expect("members", [(m.client_id, len(m.assignment.topic_partitions)) for m in group.members], [(CLIENT_ID, 2)])
    expect_error("deleting a live group", ADMIN.delete_consumer_groups([GROUP])[GROUP], KafkaError.NON_EMPTY_GROUP)
    member.consumer.close()
    ADMIN.delete_consumer_groups([GROUP])[GROUP].result(PATIENCE_S)
    expect("the deleted group is listed", listed(), False)
    expect_error("deleting twice", ADMIN.delete_consumer_groups([GROUP])[GROUP], KafkaError.GROUP_ID_NOT_FOUND)


def admin_changes() -> None:
    def retention() -> Any:
        resource = ConfigResource(ResourceType.TOPIC, TOPIC)
        return ADMIN.describe_configs([resource])[resource].result(PATIENCE_S)["retention.ms"]

    def alter(operation: AlterConfigOpType, value: str) -> Any:
        change = ConfigEntry("retention.ms", value, incremental_operation=operation)
        resource = ConfigResource(ResourceType.TOPIC, TOPIC, incremental_configs=[change])
        return ADMIN.incremental_alter_configs([resource])[resource]

    create(TOPIC, 1)
    alter(AlterConfigOpType.SET, "7200000").result(PATIENCE_S)
    wait_until("the new config", lambda: retention().value == "7200000")
    expect_error("a bad config", alter(AlterConfigOpType.SET, "soon"), KafkaError.INVALID_CONFIG)
    alter(AlterConfigOpType.DELETE, "").result(PATIENCE_S)
    wait_until("the default config", lambda: retention().is_default)

    sent = numbered(10)
    produce(TOPIC, sent)
    [deleted] = ADMIN.delete_records([TopicPartition(TOPIC, 0, 4)]).values()
    expect("the low watermark", deleted.result(PATIENCE_S).low_watermark, 4)
    expect("the records left", read(TOPIC, 6), sent[4:])

    commit = ConsumerGroupTopicPartitions(GROUP, [TopicPartition(TOPIC, 0, 7)])
    ADMIN.alter_consumer_group_offsets([commit])[GROUP].result(PATIENCE_S)
    listed = ADMIN.list_consumer_group_offsets([ConsumerGroupTopicPartitions(GROUP)])[GROUP].result(PATIENCE_S)
    expect("commits", [(p.topic, p.offset) for p in listed.topic_partitions], [(TOPIC, 7)])


SCENARIOS = (
    *(codecs, records, idempotence, times, transactions),
    *(eager, cooperative, consumer_protocol, static, commits),
    *(admin_topics, admin_groups, admin_changes),
)

if __name__ == "__main__":
    {run.__name__.replace("_", "-"): run for run in SCENARIOS}[SCENARIO]()
