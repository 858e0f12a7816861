"""Running streams through the models for their alarms."""

import itertools

import numpy as np
import pandas as pd

from streamfit.config.model import ModelOptions
from streamfit.events import Events, Schema
from streamfit.model.alarms import INTERCEPT
from streamfit.model.models import Models
from streamfit.texts import Texts
from tests.support import accuracy, scenarios
from tests.support.shared import DATA

TURBINE_2014 = range(22_191, 29_349)
"""The turbine's events of 2014."""
SENSORS = ("AT", "AP", "AH", "AFDP", "GTEP", "TIT", "TAT", "CDP")
"""Those that predict the turbine's yield, `TEY`."""
DELAY_TARGETS = {"small": 400, "medium": 110, "large": 40, "intercept": 140, "gradual": 1800}


def watch(x, y, weight=None, levels=None, names=None, bursts=False, **options):
    """Learn a stream. Return its alarms as they were first raised, and as they were refined."""
    names = names or [f"f{j}" for j in range(x.shape[1])]
    categories = ()
    if levels is not None:
        categories = (Texts.of([str(n) for n in range(levels.max() + 1)])[levels],)
    models = Models(ModelOptions(**options), Schema(tuple(names), ("zone",) * len(categories)))
    outcome = models.learn(Events(x, y.astype(float), weight, categories=categories))
    raised, refined = [alarm for _, alarm in outcome.alarms], models.alarms(None)
    return (raised, refined) if bursts else (of_drift(raised), of_drift(refined))


def of_drift(alarms):
    return [alarm for alarm in alarms if alarm.kind != "burst"]


def alarms(x, y, **options):
    return watch(x, y, **options)[1]


def unexpected(name, made, raised):
    """The alarms of a steady scenario, but for the one that its shift should raise."""
    kind = {"feature-shift": "inputs", "noise-shift": "noise"}.get(name)
    due = [alarm for alarm in raised if alarm.kind == kind and alarm.event > len(made.y) // 2]
    return [alarm for alarm in raised if alarm not in due[:1]]


def slow_wear(seed, start=20_000, windows=40):
    """A medium change spread over many windows, as (x, y, the feature that wears)."""
    made = scenarios.make("gaussian", start + 5000 * windows, seed)
    column = made.x[:, seed % 8]
    size = np.sqrt(0.5) * np.maximum(np.arange(len(column)) - start, 0) / (5000 * windows)
    return made.x, made.y + size * (column - column.mean()) / column.std(), f"f{seed % 8}"


def turbine_steps(size=5, offset=0, after=1500):
    """Raise the turbine's yield for good at each of 20 places. Give each and its first alarm.

    That is the alarm as raised and as refined, or (None, None).
    """
    x, y = accuracy.stream("turbine", "TEY", SENSORS)
    for place in np.linspace(2000, 35_000, 20).astype(int) + offset:
        stepped = y + size * (np.arange(len(y)) >= place)
        raised, refined = watch(x[: place + after], stepped[: place + after], names=SENSORS)
        own = (a.event > place and a.kind == "coefficients" for a in raised)
        yield (
            int(place),
            *next(itertools.compress(zip(raised, refined, strict=True), own), (None, None)),
        )


def is_caught(place, raised, refined):
    """Whether a step had its alarm within 100 events, and that put the intercept first."""
    in_time = raised is not None and raised.event <= place + 100
    return in_time and raised.moved[0].feature == refined.moved[0].feature == INTERCEPT


def with_categories(name, categories):
    """The alarms of bike or metro, with times, and with the hour `hr` among the columns."""
    about = accuracy.description(name)
    table = pd.read_csv(DATA / "streams" / about["files"][0])
    if name == "bike":
        time = pd.to_datetime(table.dteday) + pd.to_timedelta(table.hr, "h")
    else:
        time = pd.to_datetime(table.date_time)
    table["hr"] = time.dt.hour
    levels = (pd.factorize(table[category].astype(str)) for category in categories)
    events = Events(
        table[about["features"]].to_numpy(float),
        table[about["target"]].to_numpy(float),
        time=time.to_numpy("datetime64[ms]").astype(np.int64),
        categories=tuple(Texts.of(list(names))[codes.astype(int)] for codes, names in levels),
    )
    models = Models(ModelOptions(), Schema(tuple(about["features"]), categories))
    models.learn(events)
    return of_drift(models.alarms(None))
