import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfit.errors import StreamfitError
from streamfit.state.checkpoint import DamagedError
from streamfit.state.records import Manifest

LARGEST = 150
PARTS = [("head", b"{}"), ('model/"a#1"', bytes(range(200))), ("join/done/0", b"")]


def compact(latest, records):
    for key, value in records:
        if value is None:
            del latest[key]
        else:
            assert len(key) + len(value) <= LARGEST
            latest[key] = value
    return latest


names = st.sampled_from(["head", "model/null", 'model/"a"', 'model/"a#0"', "join/features/3"])
commits = st.tuples(st.dictionaries(names, st.binary(max_size=400)), st.booleans(), st.booleans())


@given(st.lists(commits, min_size=1, max_size=6))
def test_the_topic_holds_the_latest_parts_and_nothing_else(history):
    manifest, latest, expected = Manifest(), {}, {}
    for parts, whole, new_owner in history:
        if new_owner:
            (manifest := Manifest()).open(dict(latest))
        compact(latest, manifest.records(parts.items(), LARGEST, whole))
        expected = parts if whole else expected | parts
        assert dict(Manifest().open(dict(latest))) == expected
    afresh = compact({}, Manifest().records(expected.items(), LARGEST, True))
    assert latest == afresh


def test_the_head_comes_first_whatever_compaction_left():
    latest = compact({}, Manifest().records(PARTS, LARGEST, True))
    assert next(Manifest().open(dict(reversed(latest.items())))) == PARTS[0]


def test_any_lost_or_changed_record_is_noticed():
    latest = compact({}, Manifest().records(PARTS, LARGEST, True))
    assert len(latest) > len(PARTS) + 2
    for key, value in latest.items():
        without = {other: kept for other, kept in latest.items() if other != key}
        flipped = value[:-1] + bytes([value[-1] ^ 1])
        for damaged in (without, latest | {key: flipped}, latest | {key: value[:5]}):
            with pytest.raises(DamagedError):
                Manifest().open(damaged)


def test_an_older_record_in_place_of_a_newer_one_is_noticed():
    manifest = Manifest()
    old = compact({}, manifest.records(PARTS, LARGEST, True))
    new = compact(dict(old), manifest.records([("head", b"[]")], LARGEST, False))
    with pytest.raises(DamagedError):
        Manifest().open(new | {b"head#0": old[b"head#0"]})


def test_records_of_a_newer_release_are_refused():
    latest = compact({}, Manifest().records(PARTS, LARGEST, True))
    newer = {key: value[:4] + struct.pack("<I", 99) + value[8:] for key, value in latest.items()}
    with pytest.raises(StreamfitError, match="upgrade streamfit"):
        Manifest().open(newer)


def test_a_part_without_data_is_deleted():
    manifest = Manifest()
    latest = compact({}, manifest.records(PARTS, LARGEST, True))
    compact(latest, manifest.records([(PARTS[1][0], None), ("never", None)], LARGEST, False))
    assert dict(Manifest().open(latest)) == dict(PARTS[::2])
