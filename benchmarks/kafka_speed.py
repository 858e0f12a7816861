"""`streamfit run` beside its peers, on backlogs in real Kafka.

Each rate is a whole process's: from its start to its exit, with checkpoints, refits, alarms and
the HTTP server on. The slow River peers read the first part of a backlog, and have their start-up
time taken off, which favours them.
"""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks import measure, workloads
from tests.support.kafka import Broker

JAVA_FLAGS = ["-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
RIVER_MESSAGES = 400_000
PEER_NAMES = {
    "polars_online": "confluent-kafka + polars-online",
    "kafka_python_river": "kafka-python + River",
    "nested_river": "confluent-kafka + River",
    "avro_river": "confluent-kafka + fastavro + River",
    "protobuf_river": "confluent-kafka's deserializer + River",
    "json": "streamfit, on the same events in JSON",
    "join_river": "confluent-kafka + a dict + River",
}


@dataclass(frozen=True)
class Case:
    name: str
    targets: dict = field(default_factory=lambda: {"polars_online": 2})
    count: int = 5_000_000
    width: int = 10
    partitions: int = 3
    messages: Callable = workloads.plain
    producer: dict = field(default_factory=dict)
    options: tuple = ()
    schema: Callable | None = None
    """Gives the registry's document."""


def features(prefix=""):
    return tuple(f"--feature={prefix}{name}" for name in workloads.names(10))


CASES = [
    Case("JSON, 10 features", {"polars_online": 3, "kafka_python_river": 10}, 10_000_000),
    Case("JSON, 10 features, 1M events", count=1_000_000),
    Case("2 features", width=2, count=10_000_000),
    Case("100 features", width=100, count=1_000_000),
    Case("1 partition", partitions=1),
    Case("24 partitions", partitions=24),
    Case("lz4", producer={"compression_type": "lz4"}),
    Case("zstd", producer={"compression_type": "zstd"}),
    Case("1% bad events", messages=workloads.with_bad_events),
    Case(
        "one record in each batch",
        {"kafka_python_river": 3},
        500_000,
        producer={"batch_num_messages": 1, "enable_idempotence": False},
    ),
    Case(
        "nested JSON with categories",
        {"nested_river": 5},
        3_000_000,
        messages=workloads.nested,
        options=(
            "-y",
            "sale.price",
            "-c",
            "sale.zone",
            "-c",
            "sale.kind",
            *features("sale.house."),
        ),
    ),
    Case(
        "Avro",
        {"json": 1, "avro_river": 2},
        2_000_000,
        messages=workloads.avro,
        options=features(),
        schema=workloads.avro_document,
    ),
    Case(
        "Protobuf",
        {"protobuf_river": 3},
        2_000_000,
        messages=workloads.protobuf,
        options=features(),
        schema=workloads.protobuf_document,
    ),
    Case(
        "late labels",
        {"join_river": 3},
        4_000_000,
        partitions=1,
        messages=workloads.late_labels,
        options=("--id", "id", "--label-timeout", "1h"),
    ),
]


def run_arguments(broker, topic, state, *options):
    serve = ["--listen", "127.0.0.1:0", "--state", state, "--json"]
    return ["run", *broker.arguments, "--topic", topic, *serve, *options]


def learn_backlog(broker, topic, *options):
    with tempfile.TemporaryDirectory() as state:
        return measure.run(
            *measure.STREAMFIT, *run_arguments(broker, topic, state, "--until-end", *options)
        )


def peer_rate(name, broker, topic, case):
    def read(count):
        arguments = name, broker.address, topic, count, case.width
        return measure.best(lambda: measure.peer("from_kafka", *arguments)).seconds

    if name == "json":
        plain = broker.topic(case.partitions)
        workloads.fill(broker, plain, workloads.plain(case.width), case.count)
        seconds = measure.best(lambda: learn_backlog(broker, plain)).seconds
        broker.delete_topic(plain)
        return case.count / seconds
    if name == "polars_online":
        return case.count / read(case.count)
    return (RIVER_MESSAGES - 1) / (read(RIVER_MESSAGES) - read(1))


@contextlib.contextmanager
def registry_options(case):
    if case.schema is None:
        yield ()
        return
    from tests.support.registry import RegistryServer

    with RegistryServer() as registry:
        registry.register("events", case.schema(case.width))
        yield "--schema-registry", registry.url


def compare(broker, case):
    topic = broker.topic(case.partitions)
    workloads.fill(broker, topic, case.messages(case.width), case.count, **case.producer)
    with registry_options(case) as more:
        ours = measure.best(lambda: learn_backlog(broker, topic, *case.options, *more))
    events = ours.summary["events"]
    assert events["learned"] + events["rejected"] + events.get("predicted", 0) == case.count
    assert events["rejected"] < 0.011 * case.count
    rate = case.count / ours.seconds
    for name, target in case.targets.items():
        theirs = peer_rate(name, broker, topic, case)
        measure.row(
            *(case.name, f"{case.count:,}", f"{rate:,.0f}", f"{ours.megabytes:.0f}"),
            *(PEER_NAMES[name], f"{theirs:,.0f}", *measure.ratio(rate / theirs, target)),
        )
    broker.delete_topic(topic)


def main():
    measure.heading(
        "from Kafka", "messages", "a second", "MB", "peer", "a second", "ratio", "target"
    )
    with Broker(java_flags=JAVA_FLAGS) as broker:
        for case in measure.chosen(CASES):
            compare(broker, case)


if __name__ == "__main__":
    main()
