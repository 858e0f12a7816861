"""Replaying the dead-letter file. The topic has its stories in test_repairs.py."""

import json
from unittest import mock

import pytest

from streamfit.runtime import letters
from streamfit.state.letters import LetterMarks
from tests.support.commands import read_lines, sales, saved_models, streamfit, write_lines

AGAIN = "--replay-dead-letters"


@pytest.fixture
def replay(tmp_path):
    """Replays three stores' events, and a line that is none. There is room for two stores."""
    events = [event | {"store": "abc"[i % 3]} for i, event in enumerate(sales(300))]
    file = write_lines(tmp_path / "sales.jsonl", [*events, b"nonsense"])

    def run(*options, state=tmp_path / "state"):
        return streamfit("replay", file, "--key=store", "--state", state, "--json", *options)

    assert run("--max-models=2").summary["events"] == {"learned": 200, "rejected": 101}
    return run


def test_letters_are_learned_once_their_cause_is_mended_and_only_once(replay, tmp_path):
    written = (tmp_path / "state/dead-letters.jsonl").read_bytes()
    assert replay(AGAIN).summary["events"] == {"learned": 200, "rejected": 101}
    for _ in range(2):
        mended = replay(AGAIN, "--max-models=3").summary
        assert mended["events"] == {"learned": 300, "rejected": 101}
        assert [action["letters"] for action in mended["models"][0]["actions"]] == [100]
    assert replay(state=tmp_path / "roomy").code == 0
    assert saved_models(tmp_path / "state") == saved_models(tmp_path / "roomy")
    assert (tmp_path / "state/dead-letters.jsonl").read_bytes() == written


def test_a_replay_that_a_crash_cuts_short_goes_on_unasked(replay, tmp_path):
    add, calls = LetterMarks.add, []

    def crash_in_the_third_batch(*arguments):
        calls.append(add(*arguments))
        assert len(calls) < 3

    with (
        mock.patch.object(letters, "_BATCH_LETTERS", 30),
        mock.patch.object(LetterMarks, "add", crash_in_the_third_batch),
        pytest.raises(AssertionError),
    ):
        replay(AGAIN, "--max-models=3", "--checkpoint-every=0")
    assert [model["events"] for model in replay().summary["models"]] == [100, 100, 100]


def test_a_rewind_to_before_a_replay_lets_its_letters_be_replayed_again(replay, tmp_path):
    assert replay(AGAIN, "--max-models=3").code == 0
    models, state = saved_models(tmp_path / "state"), tmp_path / "state"
    kept = streamfit("state", "list", state, "--json").summary["snapshots"]
    to = next(snapshot["time"] for snapshot in kept if snapshot["before"] == "run")
    assert streamfit("state", "rollback", state, "--rewind", "--to", to).code == 0
    assert len(saved_models(state)) == 2
    assert replay(AGAIN).summary["events"]["learned"] == 300 and saved_models(state) == models


def test_the_letters_of_a_paused_model_wait(replay, tmp_path):
    assert streamfit("state", "pause", tmp_path / "state").code == 0
    assert replay(AGAIN, "--max-models=3").summary["events"]["learned"] == 200
    assert streamfit("state", "resume", tmp_path / "state").code == 0
    assert replay(AGAIN).summary["events"]["learned"] == 300


def test_the_letters_of_an_earlier_state_are_not_learned(replay, tmp_path):
    (tmp_path / "state/checkpoint").unlink()
    assert replay().summary["events"]["learned"] == 300
    assert replay(AGAIN).summary["events"]["learned"] == 300


def test_a_letter_can_be_mended_by_hand_and_other_lines_are_skipped(replay, tmp_path):
    file = tmp_path / "state/dead-letters.jsonl"
    [letter] = [letter for letter in read_lines(file) if letter["value"] == "nonsense"]
    del letter["value_base64"]
    letter["value"] = json.dumps(sales(1)[0] | {"store": "a"})
    odd = [b"[1]", b"\xff{", b"", letter | {"line": 10**30}, letter | {"value_base64": "?"}]
    write_lines(file, [*odd, letter])
    result = replay(AGAIN)
    assert result.summary["events"]["learned"] == 201 and "4 lines of" in result.stderr


def test_rows_of_a_table_are_replayed(tmp_path):
    rows = [f"{'ab'[i % 2]},{event['x']['size']},{event['y']}" for i, event in enumerate(sales(60))]
    (file := tmp_path / "sales.csv").write_text("\n".join(["store,size,y", *rows]))
    command = "replay", file, "--key=store", "--state"
    assert streamfit(*command, tmp_path / "whole").code == 0
    assert streamfit(*command, tmp_path / "state", "--max-models=1").code == 0
    assert streamfit(*command, tmp_path / "state", "--max-models=2", AGAIN).code == 0
    assert saved_models(tmp_path / "state") == saved_models(tmp_path / "whole")


def test_the_marks_of_many_letters_are_small():
    marks = LetterMarks()
    marks.add("sales/0", range(10**12, 10**12 + 10**6, 20))
    marks.add("sales/0", [7, 10**12])
    assert marks.offsets("sales/0")[:3].tolist() == [7, 10**12, 10**12 + 20]
    assert len(marks.replayed["sales/0"]) < 2000
