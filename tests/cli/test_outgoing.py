import pytest

from streamfit.cli.outgoing import Outgoing
from streamfit.config.kafka import ProduceOptions
from streamfit.errors import StreamfitError
from streamfit.kafka.wire.records import KEY, TIMESTAMP
from tests.support.payloads import messages, table


def sent(payload, **options):
    """Each record's key and timestamp."""
    records = Outgoing(ProduceOptions("sales", **options)).records(payload, None)
    rows = records.table[:, [KEY, KEY + 1, TIMESTAMP]].tolist()
    return [(records.data[at : at + size].tobytes(), time) for at, size, time in rows]


def test_a_path_means_the_same_in_a_table_as_in_a_message():
    places = [{"site": 3.0, "at": 5}, {"site": 4.0, "at": 6}]
    options = {"key": "place.site", "time": "place.at"}
    expected = [(b"3", 5000), (b"4", 6000)]
    assert sent(table({"place": places}), **options) == expected
    assert sent(messages([{"place": place} for place in places]), **options) == expected


def test_an_update_that_keeps_its_key_is_sent_with_it():
    change = {"op": "u", "before": {"k": "a", "y": 1}, "after": {"k": "a", "y": 2}, "ts_ms": 7}
    assert sent(messages([change]), key="k", time="ts_ms", time_format="ms") == [(b"a", 7)]


@pytest.mark.parametrize("payload", [table({"store": [1]}), messages([{"store": 1}])])
def test_a_misspelled_key_is_refused(payload):
    with pytest.raises(StreamfitError, match="did you mean 'store'"):
        sent(payload, key="stor")
