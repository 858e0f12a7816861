"""What lags and a horizon cost, beside the models that they feed."""

import time

import numpy as np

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


def main():
    measure.heading("ten lags, ns an event", "lags alone", "with the model", "24 events ahead")
    for name, (gap, keys) in STREAMS.items():
        stream, ahead = batches(gap, keys), started(**TEN, horizon=f"{24 * gap}ms")
        measure.row(
            name,
            nanoseconds(only_lags, started(**TEN), stream),
            *(nanoseconds(forecasting.learn, state, stream) for state in (started(**TEN), ahead)),
        )
    learner = Learner(time="t", time_format="ms", horizon="24h", auto_terms=True)
    learner.learn_many({"t": HOUR * np.arange(9000)}, np.sin(np.arange(9000)))
    measure.heading("one call of a `Learner` with a horizon", "µs")
    events = [{"t": HOUR * (9000 + number)} for number in range(500)]
    measure.row("`learn_one`", microseconds(lambda number: learner.learn_one(events[number], 0.5)))
    measure.row("`predict_path`", microseconds(lambda _: learner.predict_path()))


if __name__ == "__main__":
    main()
