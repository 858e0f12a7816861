"""Compile every kernel into the cache, by giving each command a little work.

An image's cache is read-only, so this fails if it has missed a kernel.
"""

import gc
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import confluent_kafka
from numba.core.dispatcher import Dispatcher

import streamfit
from streamfit.cli import app
from streamfit.kafka.embedded import embedded_broker


def run(*arguments: object) -> None:
    app.group([str(argument) for argument in arguments], standalone_mode=False)


def exercise(folder: Path) -> None:
    rows, recording, state = folder / "rows.csv", folder / "topic.arrows", folder / "state"
    rows.write_text("k,a,y\n" + "".join(f"k{i % 2},{i % 7},{i % 5}\n" for i in range(300)))
    run("fit", rows, "--method=sgd")
    run("replay", rows, "--key=k", "--state", state)
    run("replay", rows, "--label-delay=2")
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
