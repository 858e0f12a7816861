import json
import random

import pytest

from streamfit.errors import StreamfitError
from tests.support.commands import streamfit, write_lines
from tests.support.payloads import decoder, table

DAY, START = 86_400, 1_700_000_000
FALLING = list(range(100, 0, -1))


def is_refused(days, size, keys=None):
    """Decode in batches, with a restart after each."""
    columns = {"t": [START + DAY * day for day in days], "a": days, "y": days}
    rows, conventions = table(columns | {"k": keys or [0] * len(days)}), {}
    settings = {"features": ("a",), "time": "t", "key": ("k",) if keys else ()}
    try:
        for start in range(0, len(days), size):
            reader = decoder(window_ms=30_000 * DAY, conventions=conventions, **settings)
            decoded = reader.decode(rows[start : start + size])
            conventions = json.loads(json.dumps(decoded.conventions))
    except StreamfitError as error:
        return "newest rows first" in str(error)
    return False


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("days", "keys", "refused"),
    [
        (FALLING, None, True),
        (sorted(FALLING * 2, reverse=True), None, True),
        ([day + 3 * (day % 10 == 5) for day in FALLING], None, True),
        (FALLING * 2, [1] * 100 + [2] * 100, True),
        (FALLING[:30], None, False),
        (FALLING[::-1], None, False),
        ([9000, *FALLING[::-1]], None, False),
        ([*FALLING[:20], -9000, *FALLING[20:30]], None, False),
        (FALLING[::-1] + FALLING, None, False),
        ([day + random.Random(day).randrange(20) for day in range(100)], None, False),
        ([i // 20 - 50 * (i % 20) for i in range(100)], list(range(20)) * 5, False),
    ],
)
def test_only_a_file_that_runs_back_beyond_the_window_is_refused(days, keys, refused, size):
    assert is_refused(days, size, keys) == refused


def test_replay_names_the_cause_and_takes_the_sorted_file(tmp_path):
    rows = [{"t": START + DAY * d, "a": d % 7, "y": d % 7 * (1 + 2 * (d > 50))} for d in FALLING]
    newest, oldest = write_lines(tmp_path / "n", rows), write_lines(tmp_path / "o", rows[::-1])
    options = "--time", "t", "--window", "30d", "--json"
    assert "newest rows first" in streamfit("replay", newest, *options).error
    assert f"{newest} has its" in streamfit("replay", oldest, newest, *options).error
    window = streamfit("replay", oldest, *options).model["window"]
    assert window["coefficients"] == pytest.approx({"a": 3}, rel=1e-3)


@pytest.mark.parametrize(("start", "window"), [(START, "30d"), (45_000, "1000")])
def test_what_a_replay_has_seen_of_its_times_is_saved_and_opens_again(tmp_path, start, window):
    """Times near 45,000 may be days, which is noted as the direction of others is."""
    rows = [{"t": start + i, "a": i % 7, "y": i % 5} for i in range(6)]
    options = "--time", "t", "--window", window, "--state", tmp_path / "state", "--json"
    assert streamfit("replay", write_lines(tmp_path / "f", rows[:2]), *options).code == 0
    assert streamfit("replay", write_lines(tmp_path / "f", rows), *options).model["events"] == 6


def test_a_window_of_time_stops_at_what_may_be_days(tmp_path):
    path = tmp_path / "days.csv"
    path.write_text("day,a,y\n" + "".join(f"{19_700 + n},{n % 7},{n % 5}\n" for n in range(60)))
    command = "replay", path, "--time", "day", "--window", "7d", "--json"
    stopped = streamfit(*command)
    assert stopped.code and "--time-format days" in stopped.stderr
    assert streamfit(*command, "--time-format", "days").model["window"]["events"] == 8
