"""The records of a small state topic, which every later release must open.

`python -m tests.support.state_topic_fixture` makes those of the present version on a real broker.
That is only for a version that has not been released: the file of a released one never changes.
"""

import base64
import json

from streamfit.state.checkpoint import VERSION
from tests.support.commands import ANY_PORT, streamfit
from tests.support.groups import readings
from tests.support.kafka import Broker
from tests.support.kafka_topics import Record
from tests.support.shared import ROOT

FOLDER = ROOT / "tests" / "fixtures"
TOPIC, GROUP, STATE_TOPIC = "fixture-events", "fixture", "streamfit-fixture-state"
STATE_SETTINGS = {"cleanup.policy": "compact", "max.message.bytes": "4000"}


def events(count, first):
    """Finished pairs, and one event that waits for its label."""
    for number, record in enumerate(readings(count, 2, 2, first), first):
        yield record._replace(value=record.value | {"id": number}, timestamp=10**12 + number)
    yield Record({"id": f"open-{first}", "x": {"a": 1, "b": 2}}, b"m0", 0, 10**12 + first + count)


def run(broker, *options):
    group = "--topic", TOPIC, "--group", GROUP, "--key", "@key", "--label-timeout", "1h"
    return streamfit("run", *broker.arguments, *group, ANY_PORT, "--until-end", "--json", *options)


def make(broker):
    broker.topic(2, TOPIC)
    broker.topic(3, STATE_TOPIC, STATE_SETTINGS)
    broker.fill(TOPIC, events(60, 0))
    summary = run(broker, "--id", "id", "--window", 20, "--refit-every", 10).summary
    latest = {(m.partition(), m.key().decode()): m.value() for m in broker.read(STATE_TOPIC)}
    records = [[*key, base64.b64encode(value).decode()] for key, value in latest.items() if value]
    FOLDER.mkdir(exist_ok=True)
    content = json.dumps({"summary": summary, "records": records}, indent=1)
    (FOLDER / f"state-topic-v{VERSION}.json").write_text(content + "\n")


def load(version):
    """The summary that the group printed, and the topic's records."""
    content = json.loads((FOLDER / f"state-topic-v{version}.json").read_text())
    records = [Record(base64.b64decode(v), key.encode(), p) for p, key, v in content["records"]]
    return content["summary"], records


if __name__ == "__main__":
    with Broker() as running:
        make(running)
