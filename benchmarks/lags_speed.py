"""What lags and a horizon cost, beside the models that they feed."""

import functools
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import measure
from streamfit import Learner, forecasting
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.events import Coded, Events, Schema
from streamfit.state.state import Metadata, State
from streamfit.transforms import lagging
from streamfit.transforms.jobs import LagCall

COUNT, BATCH, HOUR = 1_000_000, 5000, 3_600_000
TEN = {
    "lag": ("y:1", "y:2", "y:3", "y:24h", "y:2d", "y:7d", "a:1", "a:2"),
    "rolling": ("y:24h", "y:10"),
}
STREAMS = {"hourly": (HOUR, 1), "hourly, 1,000 keys": (HOUR, 1000), "1,000 a second": (1, 1)}
AUTO = {"auto_terms": True, "time": "t", "time_format": "ms"}
LEARNERS = {
    "three lags": {"lag": ("y:1", "y:2", "a:1")},
    "`auto_terms` and `time`": AUTO,
    "and `horizon`": AUTO | {"horizon": "24h"},
}


def batches(gap, keys):
    random, rows = np.random.default_rng(0), np.arange(COUNT)
    key = Coded((rows % keys).astype(np.int32), [*map(str, range(keys))]) if keys > 1 else None
    x, y = random.normal(size=(COUNT, 1)), random.normal(size=COUNT)
    events = Events(x, y, time=rows // keys * gap, key=key)
    return [events[start : start + BATCH] for start in range(0, COUNT, BATCH)]


def started(**options):
    state = State(Metadata(ModelOptions(**options), FieldOptions(time="t")))
    state.start_models(Schema(("a",)))
    return state


def only_lags(state, events):
    call, past = LagCall(state.past, events), state.past
    while (stop := call.run()) != lagging.DONE:
        code = call.codes[call.job.next]
        if stop == lagging.NEW_KEY:
            call.indices[code] = past.add(call.keys[code], call.times[call.job.next])
        else:
            past.grow(call.indices[code], call.job.full_series)


def nanoseconds(step, state, stream):
    step(state, stream[0])
    began = time.process_time()
    for events in stream[1:]:
        step(state, events)
    return f"{(time.process_time() - began) / (COUNT - BATCH) * 1e9:.0f}"


def microseconds(call, count=500):
    began = time.process_time()
    for number in range(count):
        call(number)
    return f"{(time.process_time() - began) / count * 1e6:.0f}"


def calls(options):
    learner, labels = Learner(["a"], **options), np.random.default_rng(0).normal(size=9500)
    learner.learn_many({"t": HOUR * np.arange(9000), "a": labels[500:]}, labels[:9000])
    events = [{"t": HOUR * (9000 + n), "a": a} for n, a in enumerate(labels[:500].tolist())]
    return (
        microseconds(lambda n: learner.learn_one(events[n], labels.item(9000 + n))),
        microseconds(lambda n: learner.predict_one(events[n] | {"t": HOUR * 9500})),
        microseconds(lambda n: learner.predict_path({"a": 0})) if "horizon" in options else "",
    )


def replays():
    """A thousand keys with an event each hour."""
    random, rows = np.random.default_rng(0), np.arange(2 * COUNT)
    a, y = random.normal(size=(2, len(rows)))
    table = pl.DataFrame({"t": 1.7e12 + rows // 1000 * HOUR, "k": rows % 1000, "a": a, "y": a + y})
    lags = [f"--{kind}={each}" for kind, specs in TEN.items() for each in specs]
    cases = {"no lags": [], "ten lags": lags, "ten lags, 24 h ahead": [*lags, "--horizon=24h"]}
    measure.heading(f"`replay` of {len(rows):,} rows of Parquet", "seconds")
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder, "rows.parquet"))
        for name, options in cases.items():
            command = *measure.STREAMFIT, "replay", path, "--time=t", "--key=k", *options
            best = measure.best(functools.partial(measure.run, *command))
            measure.row(name, f"{best.seconds:.1f}")


def main():
    replays()
    measure.heading("ten lags, ns an event", "lags alone", "with the model", "24 events ahead")
    for name, (gap, keys) in STREAMS.items():
        stream, ahead = batches(gap, keys), started(**TEN, horizon=f"{24 * gap}ms")
        measure.row(
            name,
            nanoseconds(only_lags, started(**TEN), stream),
            *(nanoseconds(forecasting.learn, state, stream) for state in (started(**TEN), ahead)),
        )
    measure.heading("a `Learner`, µs a call", "`learn_one`", "`predict_one`", "`predict_path`")
    for name, options in LEARNERS.items():
        measure.row(name, *calls(options))


if __name__ == "__main__":
    main()
