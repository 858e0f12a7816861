import resource
import struct

import polars as pl
import pytest

from streamfit import Learner
from streamfit.state import checkpoint
from tests.support.commands import (
    ANY_PORT,
    Service,
    read_lines,
    sales,
    saved_models,
    streamfit,
    write_lines,
)


@pytest.fixture
def state(tmp_path):
    """A state that has learned the first 437 sales."""
    file = write_lines(tmp_path / "first", sales(1000)[:437])
    assert streamfit("replay", file, "--state", tmp_path / "state", "--window=300").code == 0
    return tmp_path / "state"


@pytest.fixture
def rest(tmp_path):
    return write_lines(tmp_path / "rest", sales(1000)[437:])


def test_a_restart_continues_with_the_saved_options_and_the_same_bits(state, rest, tmp_path):
    whole = write_lines(tmp_path / "whole", sales(1000))
    straight = streamfit(
        "replay", whole, "--window=300", "--state", tmp_path / "straight", "--json"
    )
    assert streamfit("replay", rest, "--state", state, "--json").summary == straight.summary
    assert saved_models(state) == saved_models(tmp_path / "straight")
    assert streamfit("inspect", state, "--json").summary == straight.summary
    assert Learner.load(state).summary() == straight.summary


def test_a_file_teaches_nothing_twice_unless_asked(state, tmp_path):
    again = "replay", tmp_path / "first", "--state", state, "--json"
    assert streamfit(*again).model["events"] == 437
    assert streamfit(*again, "--again").model["events"] == 874


@pytest.mark.parametrize(
    "option", ["--feature=size", "--window=400", "--target=size", "--no-intercept"]
)
def test_a_state_made_for_other_options_is_refused(state, rest, option):
    before = (state / "checkpoint").read_bytes()
    assert "the state was made with" in streamfit("replay", rest, "--state", state, option).error
    assert (state / "checkpoint").read_bytes() == before


def test_a_mistyped_name_does_not_spoil_the_state(rest, tmp_path):
    replay = "replay", rest, "--state", tmp_path / "new", "--json"
    assert "sise" in streamfit(*replay, "-x", "sise").error
    assert streamfit(*replay, "-x", "size").model["events"] == 563


def test_damage_anywhere_is_refused(state, rest):
    file = state / "checkpoint"
    whole = file.read_bytes()
    places = [*range(0, 45), *range(45, len(whole), len(whole) // 20), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in [*flipped, *(whole[:at] for at in places), whole + b"\0"]:
        file.write_bytes(damaged)
        error = streamfit("replay", rest, "--state", state).error
        assert "damaged" in error or "newer release" in error
        assert file.read_bytes() == damaged


def test_a_checkpoint_from_a_newer_release_is_refused(state):
    with (state / "checkpoint").open("r+b") as file:
        file.seek(len(checkpoint.SIGNATURE))
        file.write(struct.pack("<I", checkpoint.VERSION + 1))
    assert "upgrade streamfit" in streamfit("inspect", state).error


def test_a_second_process_is_refused_but_may_inspect(state, rest):
    with Service("replay", "-", "--state", state, ANY_PORT, stdin=-1) as first:
        first.wait_for(lambda: first.get("/readyz").is_success)
        assert "another process" in streamfit("replay", rest, "--state", state).error
        assert streamfit("inspect", state, "--json").model["events"] == 437
        assert first.stop().code == 0


def test_divergence_names_the_rate_and_keeps_the_last_good_checkpoint(tmp_path):
    options = "--state", tmp_path / "s", "--optimizer=plain", "--learning-rate=0.1", "--json"
    small = [{"x": {"size": i % 2, "rooms": 1}, "y": 1} for i in range(50)]
    good = streamfit("replay", write_lines(tmp_path / "small", small), *options).summary
    assert (
        "--learning-rate"
        in streamfit("replay", write_lines(tmp_path / "raw", sales(900)), *options).error
    )
    assert streamfit("inspect", tmp_path / "s", "--json").summary == good


def test_a_full_disk_is_named_and_the_last_checkpoint_stays_whole(state, rest):
    before = (state / "checkpoint").read_bytes()

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    with Service("replay", rest, "--state", state, preexec_fn=little_room) as service:
        assert "cannot write the checkpoint" in service.wait().error
    assert (state / "checkpoint").read_bytes() == before
    names = {file.name for file in state.iterdir()}
    assert names == {"checkpoint", "snapshots", "dead-letters.jsonl", "lock"}


def test_rows_written_after_the_last_checkpoint_are_not_kept_twice(tmp_path):
    events = [b"bad" if i % 100 == 50 else event for i, event in enumerate(sales(1000))]
    file, state = tmp_path / "growing", tmp_path / "state"
    replay = "replay", file, "--state", state, "--predictions", tmp_path / "p.csv"
    write_lines(file, events[:400])
    streamfit(*replay)
    before_the_crash = (state / "checkpoint").read_bytes()
    write_lines(file, events)
    streamfit(*replay)
    once = (tmp_path / "p.csv").read_text()
    (state / "checkpoint").write_bytes(before_the_crash)
    assert streamfit(*replay).code == 0
    assert (tmp_path / "p.csv").read_text() == once and once.count("\n") == 991
    assert [letter["line"] for letter in read_lines(state / "dead-letters.jsonl")] == [
        *range(51, 1000, 100)
    ]


def test_inspect_exports_and_pools_all_keys(tmp_path):
    events = [event | {"store": i % 4} for i, event in enumerate(sales(2000))]
    file, state = write_lines(tmp_path / "a", events), tmp_path / "state"
    models = streamfit("replay", file, "--key=store", "--state", state, "--json").summary["models"]
    assert "models: 4" in streamfit("inspect", state, "--export", tmp_path / "e.parquet").stdout
    sizes = pl.read_parquet(tmp_path / "e.parquet").filter(feature="size")
    assert sizes["sgd"].to_list() == [model["sgd"]["coefficients"]["size"] for model in models]
    pooled = streamfit("inspect", state, "--pooled", "--json").summary
    unkeyed = streamfit("replay", file, "--json").model["window"]
    assert pooled["coefficients"] == pytest.approx(unkeyed["coefficients"], rel=1e-9)
    assert "std. error" in streamfit("inspect", state, "--pooled").stdout
