"""The pipelines that people glue together to learn from Kafka, each written to be quick.

python from_kafka.py NAME BROKERS TOPIC MESSAGES FEATURES
"""

import io
import json
import sys


def confluent_batches(brokers, topic, count):
    from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

    # The default backoff of a second, whenever the client's queue is full, would idle the peer.
    settings = {"group.id": "peer", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": brokers, "fetch.wait.max.ms": 10, **settings})
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
    while count > 0:
        values = [message.value() for message in consumer.consume(min(count, 10_000), 1)]
        count -= len(values)
        if values:
            yield values
    consumer.close()


def river_model():
    from river import linear_model, preprocessing

    return preprocessing.StandardScaler() | linear_model.LinearRegression()


def online_bank(features):
    """SGD, and exact least squares on the last 5,000 events in blocks of 100, as streamfit does."""
    import polars_online as online

    columns = {"targets": ["y"], "features": features, "half_life": float("inf")}
    window = {"window_size": 5000, "solve_every": 100, "snapshot_every": 100}
    specs = online.spec.sgd("sgd", **columns), online.spec.ewridge("window", **columns, **window)
    return online.ModelBank(list(specs))


def polars_online(brokers, topic, count, features):
    import msgspec
    import polars as pl

    schema = {"x": pl.Struct(dict.fromkeys(features, pl.Float64)), "y": pl.Float64}
    bank = online_bank(features)
    scan = msgspec.json.Decoder(msgspec.Raw).decode

    def is_json(value):
        try:
            return scan(value)
        except msgspec.DecodeError:
            return False

    def parse(values):
        return pl.read_ndjson(b"\n".join(values), schema=schema, ignore_errors=True)

    clean = True
    for values in confluent_batches(brokers, topic, count):
        try:
            frame = parse(values if clean else filter(is_json, values))
        except pl.exceptions.ComputeError:
            frame, clean = parse(filter(is_json, values)), False
        bank.fit_predict(frame.unnest("x").drop_nulls())


def kafka_python_river(brokers, topic, count, features):
    from kafka import KafkaConsumer, TopicPartition

    consumer, model = KafkaConsumer(bootstrap_servers=brokers), river_model()
    consumer.assign([TopicPartition(topic, p) for p in consumer.partitions_for_topic(topic)])
    consumer.seek_to_beginning()
    while count > 0:
        for records in consumer.poll(1000, max_records=min(count, 10_000)).values():
            count -= len(records)
            for record in records:
                event = json.loads(record.value)
                model.predict_one(event["x"])
                model.learn_one(event["x"], event["y"])


def confluent_river(decode, brokers, topic, count):
    model = river_model()
    for values in confluent_batches(brokers, topic, count):
        for x, y in map(decode, values):
            model.predict_one(x)
            model.learn_one(x, y)


def nested_river(brokers, topic, count, features):
    import msgspec

    def decode(value):
        sale = msgspec.json.decode(value)["sale"]
        x = sale["house"]
        x["zone=" + sale["zone"]] = x["kind=" + sale["kind"]] = 1.0
        return x, sale["price"]

    confluent_river(decode, brokers, topic, count)


def avro_river(brokers, topic, count, features):
    import fastavro

    fields = [{"name": name, "type": "double"} for name in (*features, "y")]
    schema = fastavro.parse_schema({"type": "record", "name": "Event", "fields": fields})

    def decode(value):
        x = fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)
        return x, x.pop("y")

    confluent_river(decode, brokers, topic, count)


def protobuf_river(brokers, topic, count, features):
    from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="event.proto", syntax="proto3")
    fields = [{"name": name, "number": n} for n, name in enumerate([*features, "y"], 1)]
    file.message_type.add(name="Event", field=[f | {"type": "TYPE_DOUBLE"} for f in fields])
    # It is quickest when it is given the class, and no registry.
    deserialize = ProtobufDeserializer(message_factory.GetMessages([file])["Event"])

    def decode(value):
        event = deserialize(value)
        return {name: getattr(event, name) for name in features}, event.y

    confluent_river(decode, brokers, topic, count)


def join_river(brokers, topic, count, features):
    import msgspec

    model, waiting = river_model(), {}
    for values in confluent_batches(brokers, topic, count):
        for event in map(msgspec.json.decode, values):
            if "y" not in event:
                waiting[event["id"]] = event["x"], model.predict_one(event["x"])
            elif held := waiting.pop(event["id"], None):
                model.learn_one(held[0], event["y"])


if __name__ == "__main__":
    name, brokers, topic, count, width = sys.argv[1:]
    globals()[name](brokers, topic, int(count), [f"f{i}" for i in range(int(width))])
