"""`streamfit demo`: made-up house sales through a broker and the real consumer path."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from streamfit.cli.session import SessionOptions, decoder_for, session
from streamfit.config.kafka import KafkaOptions, ReadOptions
from streamfit.config.service import DemoOptions
from streamfit.kafka.embedded import embedded_broker
from streamfit.kafka.publisher import Publisher
from streamfit.runtime.warm_up import warm_up
from streamfit.sources.kafka.source import KafkaSource

log = logging.getLogger(__name__)

_STEPS_PER_SECOND = 20
_EVENTS_PER_STEP = 50
_BASE_PRICE = 40.0
_PRICES = {"size": 1.5, "rooms": 8.0, "age": -0.6, "distance": -3.0}
_CHANGES = (("size", 2.0), ("distance", -5.0), ("size", 1.5), ("distance", -3.0))
_FIRST_CHANGE_SECONDS = 10
_SECONDS_BETWEEN_CHANGES = 180


def main(options: DemoOptions, common: SessionOptions) -> None:
    stop = common.stop
    with _broker(options) as kafka:
        if options.feed_only:
            _feed(kafka, options, stop, lambda: True)
            return
        with session(common.listening(), options.topic) as running, ThreadPoolExecutor(1) as feeder:
            outcomes = running.service.counters.outcomes
            feeding = feeder.submit(_feed, kafka, options, stop, lambda: outcomes["learned"] > 0)
            try:
                read = ReadOptions(options.topic, skip_gaps=True)
                source, state = running.keep(KafkaSource(kafka, read)), running.restore()
                transforms = running.transforms(state.metadata)
                warm_up(running.service.health, stop, transforms, kafka=True)
                running.start_task(state, transforms)
                running.run(source.batches, decoder_for)
            finally:
                stop.set()
            feeding.result()


@contextlib.contextmanager
def _broker(options: DemoOptions) -> Iterator[KafkaOptions]:
    if options.brokers is None:
        with embedded_broker(options.topic) as kafka:
            yield kafka
        return
    kafka = KafkaOptions(options.brokers)
    with contextlib.closing(Publisher(kafka)) as publisher:
        publisher.ensure_topic(options.topic)
    yield kafka


def _feed(
    kafka: KafkaOptions, options: DemoOptions, stop: threading.Event, learning: Callable[[], bool]
) -> None:
    """Send the story in real time, and set `stop` when it ends."""
    seconds = math.inf if options.seconds is None else options.seconds
    steps = _story(first_change=max(3, min(_FIRST_CHANGE_SECONDS, seconds / 2)))
    try:
        with contextlib.closing(Publisher(kafka)) as publisher:
            publisher.send(options.topic, next(steps))
            # The first run compiles its kernels, and the story should not pass meanwhile.
            while not learning() and not stop.wait(0.05):
                pass
            began = time.monotonic()
            for count, sales in enumerate(steps, 1):
                due = count / _STEPS_PER_SECOND
                if due > seconds or stop.wait(began + due - time.monotonic()):
                    break
                publisher.send(options.topic, sales)
            publisher.flush()
    finally:
        stop.set()


def _story(first_change: float) -> Iterator[list[bytes]]:
    """The messages of each step. Prices are in thousands, and now and then one of them changes."""
    random = np.random.default_rng(0)
    prices, changes = dict(_PRICES), itertools.cycle(_CHANGES)
    change_at = first_change
    for step in itertools.count():
        if step / _STEPS_PER_SECOND >= change_at:
            change_at += _SECONDS_BETWEEN_CHANGES
            name, price = next(changes)
            log.info("the market shifts: %s goes from %s to %s", name, prices[name], price)
            prices[name] = price
        count = _EVENTS_PER_STEP
        size = random.gamma(9, 11, count).round()
        rooms = np.maximum(1, (size / 28 + random.normal(0, 0.8, count)).round())
        age, distance = random.integers(0, 80, count), random.gamma(2, 3, count).round(1)
        x = np.column_stack([size, rooms, age, distance])
        y = _BASE_PRICE + x @ list(prices.values()) + random.normal(0, 12, count)
        yield [
            msgspec.json.encode({"x": dict(zip(prices, row, strict=True)), "y": price})
            for row, price in zip(x.tolist(), y.round(1).tolist(), strict=True)
        ]
