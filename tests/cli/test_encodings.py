"""Confluent's own serializers, through a broker and a registry to the models."""

import json

from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tests.decoding.test_avro import record
from tests.support.commands import ANY_PORT, sales, saved_models, streamfit
from tests.support.kafka_reading import NOON
from tests.support.kafka_topics import Record
from tests.support.protos import message_classes, proto_file
from tests.support.registry import RegistryServer

CONF = {"subject.name.strategy": topic_subject_name_strategy}
FEATURES = {"size": "double", "rooms": "double"}
AVRO = record(x=record("House", **FEATURES), y="double")
PROTO = message_classes(
    proto_file(
        "sales.proto",
        Sale={"x": ".House", "y": "double"},
        House=FEATURES,
        Batch={"sales": "repeated .Sale"},
    )
)


def test_avro_protobuf_and_lists_give_the_model_of_json(broker, tmp_path):
    events = sales(300)
    broker.fill(topic := broker.topic(), [Record(event, None, 0, NOON) for event in events])
    to_the_end = "run", *broker.arguments, "--until-end", ANY_PORT
    assert streamfit(*to_the_end, "--topic", topic, "--state", tmp_path / "json").code == 0
    expected = saved_models(tmp_path / "json")
    lists = [PROTO["Batch"](sales=events[n : n + 7]) for n in range(0, 300, 7)]
    with RegistryServer() as server, SchemaRegistryClient({"url": server.url}) as client:
        avro = AvroSerializer(client, json.dumps(AVRO), conf=CONF)
        single, batch = (ProtobufSerializer(PROTO[n], client, CONF) for n in ("Sale", "Batch"))
        for serialize, values, more in [
            (avro, events, []),
            (single, [PROTO["Sale"](**event) for event in events], []),
            (batch, lists, ["--each", "sales"]),
        ]:
            topic = broker.topic()
            context = SerializationContext(topic, MessageField.VALUE)
            broker.fill(topic, [Record(serialize(v, context), None, 0, NOON) for v in values])
            server.schemas[-1]["subject"] = f":.eu:{topic}-value"  # Only its topic leads to it.
            source = "--topic", topic, "--schema-registry", server.url
            run, recording, replay = (tmp_path / f"{topic}.{n}" for n in range(3))
            assert streamfit(*to_the_end, *source, *more, "--state", run).code == 0
            assert (
                streamfit("record", *broker.arguments, *source, "--until-end", recording).code == 0
            )
            assert streamfit("replay", recording, *more, "--state", replay).code == 0
            assert saved_models(run) == saved_models(replay) == expected != {}
