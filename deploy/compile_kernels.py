"""Compile every kernel into the cache, by giving each command a little work.

An image's cache is read-only, so this fails if it has missed a kernel.
"""

import contextlib
import functools
import gc
import importlib
import json
import pkgutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import confluent_kafka
from numba.core.dispatcher import Dispatcher

import streamfit
from streamfit.cli import app
from streamfit.kafka.embedded import embedded_broker


def run(*arguments: object) -> None:
    app.group([str(argument) for argument in arguments], standalone_mode=False)


@contextlib.contextmanager
def registry(folder: Path) -> Iterator[str]:
    """The URL of a Schema Registry, in which schema 1 has the whole numbers a and y."""
    fields = [{"name": name, "type": "int"} for name in "ay"]
    schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
    (folder / "schemas/ids").mkdir(parents=True)
    (folder / "schemas/ids/1").write_text(json.dumps({"schema": schema}))
    files = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def exercise(folder: Path) -> None:
    rows, recording, state = folder / "rows.csv", folder / "topic.arrows", folder / "state"
    rows.write_text("k,t,a,y\n" + "".join(f"k{i % 2},{i},{i % 7},{i % 5}\n" for i in range(900)))
    run("fit", rows, "--method=sgd")
    run("replay", rows, "--key=k", "--state", state)
    run("replay", rows, "--key=k", "--state", state, "--window=100", "--migrate")
    run("replay", rows, "--label-delay=2")
    run("replay", rows, "-c", "t", "--time=t", "--lag=y:1", "--expire-after=1h")
    run("inspect", state, "--pooled")
    with embedded_broker("events") as kafka:
        producer = confluent_kafka.Producer({"bootstrap.servers": kafka.brokers})
        producer.produce("events", b'{"x": {"a": 1}, "y": 2}', b"key", headers={"h": b"1"})
        producer.flush()
        topic = ["--brokers", kafka.brokers, "--topic=events"]
        topic += [f"--kafka-option={option}" for option in kafka.kafka_option]
        run("record", *topic, "--until-end", recording)
        run("produce", *topic, recording)
        run("produce", *topic, "--key=k", rows)
        for _ in range(100):
            producer.produce("avro", b"\0\0\0\0\1\2\4")
        producer.flush()
        del producer  # It would report that the broker has gone.
        with registry(folder / "registry") as url:
            avro = "--topic=avro", "-xa", "--schema-registry", url, "--state", folder / "avro"
            run("run", *topic, *avro, "--until-end", "--listen=127.0.0.1:0")
    run("replay", recording, "--state", folder / "other")
    run("demo", "--seconds=1", "--listen=127.0.0.1:0")


def missed() -> list[str]:
    for module in pkgutil.walk_packages(streamfit.__path__, "streamfit."):
        if module.name != "streamfit.__main__":
            importlib.import_module(module.name)
    compiled = (found for found in gc.get_objects() if type(found).__mro__.count(Dispatcher))
    return [k.__name__ for k in compiled if k.stats.cache_path and not k.signatures]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        exercise(Path(scratch))
    if names := missed():
        sys.exit(f"no command compiled these kernels: {', '.join(names)}")
