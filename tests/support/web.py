"""A real pipeline behind a real server, fed by the test."""

import contextlib
import time

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from streamfit.batches import Batch, Decoded
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.config.web import WebOptions
from streamfit.decoding.decoder import Decoder
from streamfit.events import Coded, Events, Schema
from streamfit.runtime.health import Health
from streamfit.runtime.history import LIVE, History
from streamfit.runtime.pipeline import Transforms
from streamfit.runtime.service import Service
from streamfit.state.history.journal import RaisedAlarm
from streamfit.state.state import Metadata, State
from streamfit.web.server import serving
from tests.support.payloads import messages

HOUSES = {"size": 1.5, "rooms": 8.0}
HOSTILE = '<script>window.hacked=1</script><img src=x onerror="window.hacked=1"> \\ %{x} &lt;'


class FedService(Service):
    """`fields` and `model` are options. With `keyed`, the key is the field `k`."""

    def __init__(self, keyed=False, sampling=LIVE, fields=None, state=None, **model):
        super().__init__("sales", sampling and History(sampling), health=Health(restored=True))
        self.fields = FieldOptions(**{"key": ("k",) if keyed else (), **(fields or {})})
        self.state = state or State(Metadata(ModelOptions(**model), self.fields))
        self.task = self.new_task(self.state, None, [], Transforms())
        self.task.decoder = Decoder(self.fields)
        self.tasks.replace({0: self.task})
        self.random = np.random.default_rng(0)

    def restarted(self):
        """Another service, which goes on from what this one would save."""
        parts = [(name, bytes(data)) for name, data in self.state.parts()]
        return FedService(bool(self.fields.key), state=State.from_parts(parts))

    def let_pass(self, seconds):
        """Make all that the journal tells of this much older."""
        journal = self.state.history.journal
        journal.last_message_at -= seconds
        for alarm in journal.alarms:
            alarm.at -= seconds
        return self

    def let_rejects_pass(self):
        """Make the messages so far a minute older."""
        for bucket in self.history.intake._buckets:
            bucket.start -= 60
        return self

    def raise_alarm(self, alarm, key=None):
        """Give a model an alarm whose every figure the test knows."""
        with self.tasks.lock:
            self.state.models.entry(key).alarms.append(alarm)
            self.state.history.journal.note(RaisedAlarm(time.time(), key, alarm.kind, alarm.event))
        return self

    def model(self, key=None):
        """What `--json` prints of a model."""
        return next(model for model in self.summary()["models"] if model["key"] == key)

    def send(self, values):
        """Decode and learn messages."""
        payload = messages(values)
        self.task.process(Batch(payload, {}), self.task.decoder.decode(payload))
        return self

    def learn(self, count, slopes=HOUSES, keys=None, time=None):
        """Learn events of y = 40 + slopes·x + noise, dealt in turn to `keys`."""
        x = self.random.normal(5, 2, (count, len(slopes)))
        y = 40 + x @ list(slopes.values()) + self.random.normal(0, 1, count)
        key = keys and Coded((np.arange(count) % len(keys)).astype(np.int32), list(keys))
        schema = Schema(tuple(slopes))
        if self.task.decoder.schema is None:
            self.task.decoder = Decoder(self.fields, schema=schema)
        decoded = Decoded(schema, Events(x, y, time=time, key=key), np.arange(count), [], {})
        self.task.process(Batch(messages([]), {}), decoded)
        return self

    def drift(self, slopes=HOUSES, keys=None):
        """Learn a steady stretch, and then one with the first slope higher by 0.5."""
        first = next(iter(slopes))
        self.learn(6000, slopes, keys)
        return self.learn(1500, slopes | {first: slopes[first] + 0.5}, keys)

    @contextlib.contextmanager
    def serving(self, **options):
        """Yield a client of the server."""
        web = WebOptions(**{"listen": "127.0.0.1:0", **options})
        with serving(self, web) as url, client(url) as opened:
            yield opened


def unlike_the_demo(keyed=False):
    """A service with the metrics that the demo lacks: a yes/no target, a curve, a join."""
    fields = {"features": ("a",), "id": "id"}
    events = [
        {"id": i, "k": "clicks", "a": i % 10, "y": int(i * 7 % 11 < i % 10)} for i in range(1100)
    ]
    service = FedService(keyed, fields=fields, loss="logistic", curve=("a",)).send(events)
    service.state.open_join()
    return service


def client(url):
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=120)


class Scrape:
    """The samples of /metrics, by name without the prefix."""

    def __init__(self, http):
        self.text = http.get("/metrics").raise_for_status().text
        families = text_string_to_metric_families(self.text)
        self.samples = [s for f in families for s in f.samples if s.name.startswith("streamfit_")]

    def all(self, name, **labels):
        named = (s for s in self.samples if s.name == f"streamfit_{name}")
        return [sample for sample in named if labels.items() <= sample.labels.items()]

    def value(self, name, **labels):
        [sample] = self.all(name, **labels)
        return sample.value

    def labels(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}
