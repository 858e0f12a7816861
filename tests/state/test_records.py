import random
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfit import Learner
from streamfit.errors import StreamfitError
from streamfit.state import checkpoint
from streamfit.state.checkpoint import DamagedError
from streamfit.state.records import MANIFEST, PAGE, Manifest
from tests.support.state_log import commit, compacted, restore, written_plainly

NOISE = random.Random(0).randbytes(20 * PAGE)
PARTS = [("head", b"{}"), ('model/"a#1"', NOISE[: 3 * PAGE + 5]), ("join/done/0", b"")]
both_versions = pytest.mark.parametrize("version", [1, 2])


def test_the_records_are_those_that_the_docs_describe():
    assert commit(Manifest(), PARTS) == written_plainly(PARTS, 2, PAGE)


names = st.sampled_from(["head", "model/null", 'model/"a"', 'model/"b"', 'model/"a#0"', "join/3"])
lengths = st.sampled_from([0, 1, 100, PAGE - 1, PAGE, PAGE + 1, 3 * PAGE, 12 * PAGE + 7])
contents = st.builds(
    lambda length, at: (NOISE[:at] + b"!" + NOISE[at + 1 :])[:length],
    lengths,
    st.integers(0, 13 * PAGE),
)
commits = st.tuples(
    st.dictionaries(names, contents | st.none()),
    st.booleans(),
    st.booleans(),
    st.sampled_from([200, 10**6]),
)


@settings(deadline=None)
@given(st.dictionaries(names, contents), st.lists(commits, min_size=1, max_size=6), st.integers())
def test_a_log_gives_the_latest_parts_whatever_compaction_left(expected, history, seed):
    """It starts in version 1, and the limit on a record's size changes on the way."""
    chance, log = random.Random(seed), written_plainly(expected.items(), 1, 5000)
    manifest = None
    for parts, whole, new_owner, largest in history:
        if new_owner or manifest is None:
            restore(log, manifest := Manifest())
        log += commit(manifest, parts.items(), whole, largest)
        expected = parts if whole else expected | parts
        expected = {name: data for name, data in expected.items() if data is not None}
        last = {key: row for row, (key, _) in enumerate(log)}
        log = [r for row, r in enumerate(log) if last[r[0]] == row or chance.random() < 0.7]
        assert dict(restore(log, step=chance.choice([3, 1000]))) == expected
        assert dict(restore(compacted(log).items())) == expected
    log += commit(manifest, expected.items())
    assert compacted(log) == compacted(commit(Manifest(), expected.items()))


def test_only_the_pages_that_changed_are_sent():
    log = commit(Manifest(), PARTS)
    restore(log, manifest := Manifest())
    assert [key for key, _ in commit(manifest, PARTS)] == [MANIFEST]
    name, data = PARTS[1]
    changed = commit(manifest, [(name, data[:PAGE] + data[: 2 * PAGE])], whole=False)
    sent = [(key[-2:], value is not None) for key, value in changed[:-1]]
    assert sent == [(b"#1", True), (b"#2", True), (b"#3", False)]


def test_an_event_costs_under_a_fifth_of_its_model(tmp_path):
    features, file, manifest = [f"f{i}" for i in range(10)], tmp_path / "model", Manifest()
    learner, sent = Learner(features=features), []
    for number, (*x, noise) in enumerate(np.random.default_rng(0).normal(size=(5201, 11)).tolist()):
        learner.learn_one(dict(zip(features, x, strict=True)), sum(x) + noise)
        if number >= 5000:
            learner.save(file)
            with file.open("rb") as stream:
                parts = checkpoint.decode(stream.read, file.stat().st_size)
                records = commit(manifest, parts)
            sent.append(sum(len(key) + len(value) + 12 for key, value in records))
    assert np.mean(sent[1:]) < 64_000 / 5 < sent[0]


def test_a_part_without_data_is_deleted():
    log = commit(manifest := Manifest(), PARTS)
    log += commit(manifest, [(PARTS[1][0], None), ("never", None)], whole=False)
    assert restore(log) == PARTS[::2]
    assert not any(key.startswith(b"model") for key in compacted(log))


@both_versions
def test_the_metadata_comes_first_whatever_compaction_left(version):
    restored = restore(reversed(written_plainly(PARTS, version, PAGE)))
    assert restored[0] == PARTS[0] and dict(restored) == dict(PARTS)


@both_versions
def test_any_lost_or_changed_record_is_noticed(version):
    latest = dict(written_plainly(PARTS, version, PAGE))
    for key, value in latest.items():
        flipped = value[:-1] + bytes([value[-1] ^ 1])
        for other in None, flipped, value[:5], value[:-1], value + b"\0":
            with pytest.raises(DamagedError):
                restore([*latest.items(), (key, other)])


@both_versions
def test_pages_that_changed_places_are_noticed(version):
    latest = dict(written_plainly(PARTS, version, PAGE))
    first, second = b'model/"a#1"#0', b'model/"a#1"#1'
    with pytest.raises(DamagedError):
        restore((latest | {first: latest[second], second: latest[first]}).items())


@both_versions
def test_an_older_record_in_place_of_a_newer_one_is_noticed(version):
    log = written_plainly(PARTS, version, PAGE)
    restore(log, manifest := Manifest())
    with pytest.raises(DamagedError):
        restore([*log, *commit(manifest, [("head", b"[]")], whole=False), log[0]])


def test_any_record_of_a_newer_release_is_refused():
    log = commit(Manifest(), PARTS)
    for key, value in [*log, (b"a new kind of key", log[0][1])]:
        with pytest.raises(StreamfitError, match="upgrade streamfit"):
            restore([*log, (key, value[:4] + struct.pack("<I", 3) + value[8:])])


def test_a_long_log_is_restored_in_little_more_memory_than_its_state():
    def state(seed):
        return [(f"model/{key}", random.Random(seed).randbytes(64_000)) for key in range(300)]

    log = written_plainly(state(0), 1, 10**6)
    restore(log, manifest := Manifest())
    log += commit(manifest, state(1)) + commit(manifest, latest := state(2))
    tracemalloc.start()
    try:
        restored, peak = restore(log, step=20), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert restored == latest and peak < 1.3 * 300 * 64_000
