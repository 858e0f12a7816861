"""River and Vowpal Wabbit at their defaults.

python online.py late_labels NAME EVENTS.json   prints a prediction for each event
python online.py forest FILE.csv                prints the adaptive random forest's events a second
"""

import csv
import json
import sys
import time
from pathlib import Path

from from_kafka import river_model


def river(events):
    """Numbers are scaled, and each level is a feature of its own."""
    scaler, model = river_model().steps.values()

    def row(i):
        return scaler.transform_one(events[i]["x"]) | dict.fromkeys(events[i]["levels"], 1.0)

    def learn(i):
        scaler.learn_one(events[i]["x"])
        model.learn_one(row(i), events[i]["y"])

    return lambda i: model.predict_one(row(i)), learn


def vw(events, options=""):
    from vowpalwabbit import Workspace

    model = Workspace(f"--quiet {options}")
    lines = [
        " ".join(["|", *(f"{k}:{v}" for k, v in e["x"].items()), *e["levels"]]) for e in events
    ]
    return lambda i: model.predict(lines[i]), lambda i: model.learn(f"{events[i]['y']} {lines[i]}")


def vw_coin(events):
    return vw(events, "--coin")


def late_labels(name, path):
    """Predict each event at its time `asked`, and learn it at its time `known`."""
    events = json.loads(Path(path).read_text())
    predict, learn = globals()[name](events)
    steps = [(e[at], at == "known", i) for i, e in enumerate(events) for at in ("asked", "known")]
    predictions = [None] * len(events)
    for _, is_label, i in sorted(steps):
        if is_label:
            learn(i)
        else:
            predictions[i] = predict(i)
    return predictions


def forest(path):
    """Reading the file and starting up are left out, in its favour."""
    from river.forest import ARFRegressor

    with Path(path).open() as file:
        rows = [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    model, began = ARFRegressor(seed=0), time.process_time()
    for x in rows:
        y = x.pop("y")
        model.predict_one(x)
        model.learn_one(x, y)
    return len(rows) / (time.process_time() - began)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
