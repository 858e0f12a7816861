"""Compiling the kernels before any event is read, by giving them a made-up one.

A kernel is compiled when it is first called, which cannot be interrupted. Inside the loop, that
would hold up a stop, every request that needs the tasks' lock, and a group's partitions. Here
nothing is held yet, so the process can answer meanwhile, and can end without losing anything.
"""

import threading
from concurrent.futures import Future, wait
from dataclasses import replace

import numpy as np

from streamfit import forecasting
from streamfit.batches import NULL, Messages
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.decoding.decoder import Decoder
from streamfit.decoding.plan import KEY
from streamfit.events import Events, Schema
from streamfit.model.models import Models
from streamfit.native import jit
from streamfit.runtime.health import Health, StoppedWhileCompilingError
from streamfit.runtime.pipeline import Transforms
from streamfit.state.state import Metadata, State
from streamfit.texts import Texts
from streamfit.transforms.join import Join

_SCHEMA = Schema(("a",))
_MESSAGE = b'{"a": 1.5, "y": 2.5}'


def warm_up(health: Health, stop: threading.Event, transforms: Transforms, kafka: bool) -> None:
    """Load or compile what a run with these transforms needs, on Kafka or on files."""
    done: Future[None] = Future()
    misses = jit.cache_misses()

    def work() -> None:
        try:
            _learn(transforms)
            if kafka:
                _send_and_receive()
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=work, name="warm-up", daemon=True).start()
    while not wait([done], 0.05).done:
        health.beat()
        health.is_compiling = jit.cache_misses() > misses
        if health.is_compiling and stop.is_set():
            raise StoppedWhileCompilingError
    health.is_compiling = False
    done.result()


def _learn(transforms: Transforms) -> None:
    events = Events(
        np.ones((1, 1)), np.ones(1), time=np.ones(1, np.int64), id=np.full(1, "", object)
    )
    levels = Texts.of(["level"])
    levels.distinct()
    models = Models(ModelOptions(), replace(_SCHEMA, categoricals=("c",)))
    models.learn(replace(events, categories=(levels,)))
    models.summary(None)
    if transforms.join:
        Join(_SCHEMA).pair(events, transforms.join)
    if transforms.has_past:
        state = State(Metadata(ModelOptions(lag=("y:1",)), FieldOptions()))
        state.start_models(_SCHEMA)
        forecasting.learn(state, events)


def _send_and_receive() -> None:
    from kafka.record import MemoryRecordsBuilder

    from streamfit.kafka.wire import record_batch, record_batch_writing

    sent = record_batch_writing.records_of([_MESSAGE], [b"key"], [[("header", b"")]])
    record_batch_writing.key_hashes(sent)
    record_batch_writing.encoded(sent.packed(), 0, 0)
    batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
    batch.append(0, None, _MESSAGE)
    batch.close()
    record_batch.RecordBatches(batch.buffer(), "", 0).unpack(1)

    value, absent, zero = (
        np.array([[0, len(_MESSAGE)]]),
        np.array([[0, NULL]]),
        np.zeros(1, np.int64),
    )
    data = np.frombuffer(_MESSAGE, np.uint8)
    messages = Messages(data, value, value, absent, zero, zero, zero, zero, ("",))
    Decoder(FieldOptions(key=(KEY,), categorical=("a",)), schema=_SCHEMA).decode(messages)
