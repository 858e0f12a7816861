"""States with lags or a horizon, and made-up series to feed them."""

import numpy as np

from streamfit import forecasting
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.events import Coded, Events, Schema
from streamfit.state.state import Metadata, State

HOUR = 3_600_000
DAY = 24 * HOUR
START = 20_000 * DAY
SCHEMA = Schema(("a",))


def started(schema=SCHEMA, fields=None, **model):
    state = State(Metadata(ModelOptions(**model), FieldOptions(**{"time": "t", **(fields or {})})))
    state.start_models(schema)
    return state


def restarted(state):
    return State.from_parts([(name, bytes(data)) for name, data in state.parts()])


def events_at(times, y=None, a=None, keys=None):
    """By default each label is the number of its row."""
    y = np.arange(len(times), dtype=float) if y is None else np.asarray(y, float)
    x = np.zeros((len(y), 1)) if a is None else np.asarray(a, float).reshape(len(y), -1)
    names, codes = np.unique([] if keys is None else keys, return_inverse=True)
    key = None if keys is None else Coded(codes.astype(np.int32), list(map(str, names)))
    return Events(x, y, time=np.asarray(times, np.int64), key=key)


def demand(count, seed=0):
    """Hourly times, a feature, and labels with a daily cycle and errors that persist."""
    random, hours = np.random.default_rng(seed), np.arange(count)
    a, level = (
        random.normal(size=count),
        np.convolve(random.normal(size=count), 0.9 ** np.arange(60)),
    )
    y = 100 + 20 * np.sin(hours * np.pi / 12) + 3 * a + level[:count] + random.normal(size=count)
    return START + HOUR * hours, y, a


def lags_by_name(state, events):
    x = forecasting.learn(state, events).events.x
    return dict(zip(state.models.schema.features, x.T, strict=True))


def said(state, events):
    """Learn, and give each prediction with its bounds."""
    found = forecasting.learn(state, events).outcome.predictions
    return np.column_stack([found.value, found.lower, found.upper])
