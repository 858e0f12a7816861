"""A small checkpoint and a recording, which every later release must open.

`python -m tests.support.stored_fixtures` makes them again on a real broker. That is for a format
that has not been released: a new version gets new files beside these.
"""

import json
import shutil
import tempfile
from pathlib import Path

from streamfit.state.checkpoint import VERSION
from tests.support.commands import sales, streamfit
from tests.support.kafka import Broker
from tests.support.kafka_topics import Record
from tests.support.state_topic_fixture import FOLDER

JOINING = "--id=id", "--label-timeout=1h"
MODEL = "--key=@key", "-c", "zone", "--window=200", "--refit-every=50"


def events(start, stop):
    """Two keys, of which `a` drifts at event 1,600. Event 1,899 waits for its label."""
    everything = sales(1600) + sales(600, 1, size=2)
    for number in range(start, stop):
        event = everything[number] | {"id": number, "zone": "NS"[number % 2]}
        event |= {"y": None} if number == 1899 else {}
        yield Record(
            event, b"a" if number % 25 else b"b", number % 2, 10**12 + number, [("h", b"1")]
        )


def record(broker, records, file):
    topic = broker.topic(2, file.stem)
    broker.fill(topic, records)
    assert streamfit("record", *broker.arguments, "--topic", topic, "--until-end", file).code == 0


def make(broker, scratch):
    first, rest = FOLDER / f"sales-v{VERSION}.arrows", FOLDER / f"more-sales-v{VERSION}.arrows"
    first.unlink(missing_ok=True)
    rest.unlink(missing_ok=True)
    record(broker, events(0, 1900), first)
    label = Record({"id": 1899, "y": 270}, None, 0, 10**12 + 1900)
    record(broker, [label, *events(1900, 2200)], rest)
    options = "--state", scratch, *JOINING, *MODEL, "--json"
    saved = streamfit("replay", first, *options).summary
    shutil.copy(scratch / "checkpoint", FOLDER / f"checkpoint-v{VERSION}")
    summaries = {"saved": saved, "continued": streamfit("replay", rest, *options).summary}
    (FOLDER / f"summaries-v{VERSION}.json").write_text(json.dumps(summaries, indent=1) + "\n")


if __name__ == "__main__":
    with Broker() as running, tempfile.TemporaryDirectory() as folder:
        make(running, Path(folder))
