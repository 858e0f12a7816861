"""`streamfit state` on a folder that is trained on files."""

import itertools
import shlex
import shutil

import pytest

from streamfit.state import folder
from tests.support.commands import read_lines, sales, saved_models, streamfit, write_lines
from tests.support.killing import killer

B = 'model/"b"'


class Shop:
    """A state of three stores, which learns a file for each day."""

    def __init__(self, path):
        self.path, self.state, self.days = path, path / "state", []

    def learn(self, count=300, stores="abc", size=1.5, bad=(), options=()):
        seed = len(self.days)
        events = [
            e | {"store": s} for e, s in zip(sales(count, seed, size), itertools.cycle(stores))
        ]
        self.days.append(write_lines(self.path / f"day{seed}.jsonl", [*events, *bad]))
        return self.replay(*options)

    def replay(self, *options):
        command = "replay", *self.days, "--key=store", "--state", self.state, "--json", *options
        return streamfit(*command).summary

    def do(self, action, *options):
        return streamfit("state", action, self.state, *options)

    def listed(self, *options):
        return self.do("list", "--json", *options).summary

    def models(self):
        return saved_models(self.state)

    def events(self):
        return {model["key"]: model["events"] for model in self.listed()["models"]}


@pytest.fixture
def shop(tmp_path):
    (made := Shop(tmp_path)).learn()
    return made


def obey(text, lead):
    """Run the command that a message gives."""
    result = streamfit(*shlex.split(text.partition(lead)[2])[1:])
    assert result.code == 0, result.stderr
    return result


def test_a_rollback_forgets_a_bad_day_and_does_not_read_it_again(shop):
    good = shop.models()
    shop.learn(stores="abcd", size=-9)
    assert shop.do("rollback").code == 0
    assert shop.models() == good
    assert shop.replay()["events"]["learned"] == 600 and shop.models() == good


def test_a_rewind_learns_a_day_again_and_each_row_and_letter_stands_once(shop, tmp_path):
    outputs = "--predictions", tmp_path / "p.csv"
    shop.learn(bad=[b"one"], options=outputs)
    whole = shop.learn(bad=[b"two"], options=outputs)
    models, rows = shop.models(), (tmp_path / "p.csv").read_text()
    assert shop.do("rollback", "--rewind").code == 0
    assert shop.events() == dict.fromkeys("abc", 200)
    again = shop.replay(*outputs)
    assert (again["events"], again["rejects"]) == (whole["events"], whole["rejects"])
    assert shop.models() == models and (tmp_path / "p.csv").read_text() == rows
    letters = read_lines(shop.state / "dead-letters.jsonl")
    assert [(letter["number"], letter["value"]) for letter in letters] == [(1, "one"), (2, "two")]


def test_the_list_shows_when_a_key_was_last_good_and_a_rollback_goes_there(shop):
    good = shop.models()
    shop.learn(stores="b", size=-9)
    shop.learn()
    latest, snapshots = shop.models(), shop.listed("--key=b")["snapshots"]
    bad, fine = (snapshot["model"] for snapshot in snapshots[:2])
    assert (fine["events"], bad["events"]) == (100, 400)
    assert bad["running_cost"] > 2 * fine["running_cost"]
    assert shop.do("rollback", "--key=b", "--to", snapshots[1]["time"]).code == 0
    assert shop.models() == latest | {B: good[B]}
    [action] = shop.listed("--key=b")["actions"]
    assert (action["action"], action["to"]) == ("rollback", snapshots[1]["time"])
    assert shop.listed("--key=a")["actions"] == []
    summaries = streamfit("inspect", shop.state, "--json").summary["models"]
    assert {model["key"] for model in summaries if "actions" in model} == {"b"}
    assert snapshots[1]["time"] in shop.do("list", "--key=b").stdout


@pytest.mark.parametrize(
    ("command", "events"),
    [
        ("reset --key=b", {"a": 200, "b": 0, "c": 200}),
        ("reset", {"a": 0, "b": 0, "c": 0}),
        ("drop --key=b", {"a": 200, "c": 200}),
        ("drop", {}),
        ("rollback --key=b", {"a": 200, "b": 100, "c": 200}),
        ("rollback --rewind", {"a": 100, "b": 100, "c": 100}),
    ],
)
def test_each_action_prints_the_command_that_undoes_it(shop, command, events):
    shop.learn()
    before, position = shop.models(), folder.load(shop.state).metadata.position
    done = shop.do(*command.split())
    assert shop.events() == events
    obey(done.stdout, "to undo it: ")
    assert shop.models() == before and folder.load(shop.state).metadata.position == position


def test_a_reset_key_learns_as_a_new_one_would(shop):
    assert shop.do("reset", "--key=b").code == shop.do("drop", "--key=c").code == 0
    shop.learn()
    (fresh := Shop(shop.path / "fresh")).days = shop.days[1:]
    fresh.replay()
    kept = {'model/"a"': shop.models()['model/"a"']}
    assert shop.models() == fresh.models() | kept


def test_a_paused_model_predicts_and_is_scored_and_learns_once_it_is_resumed(shop, tmp_path):
    def model(summary):
        return next(model for model in summary["models"] if model["key"] == "b")

    before = model(shop.replay())
    assert shop.do("pause", "--key=b").code == 0
    paused = model(shop.learn(size=3, options=["--predictions", tmp_path / "p.csv"]))
    assert shop.events() == {"a": 200, "b": 100, "c": 200} and paused["paused"]
    assert (paused["sgd"], paused["window"]) == (before["sgd"], before["window"])
    assert paused["cost"]["running"] > 2 * before["cost"]["running"]
    assert (tmp_path / "p.csv").read_text().count("\nb,") == 100
    assert shop.do("pause").code == shop.do("resume", "--key=b").code == 0
    shop.learn(400, "abcd")
    assert shop.events() == {"a": 200, "b": 200, "c": 200, "d": 0}


def test_a_damaged_checkpoint_names_the_command_that_goes_back(tmp_path):
    (tmp_path / "my shop").mkdir()
    shop = Shop(tmp_path / "my shop")
    shop.learn()
    assert shop.do("pause", "--key=c").code == 0
    for _ in range(2):
        shop.learn()
    whole = shop.models()
    for file in shop.state / "checkpoint", max((shop.state / "snapshots").iterdir()):
        file.write_bytes(damaged := file.read_bytes()[:-99] + b"!" * 99)
    assert "is damaged" in shop.do("rollback", "--rewind", "--key=a").error
    assert "--rewind" in shop.do("rollback").error and len(shop.listed()["snapshots"]) >= 3
    error = streamfit("replay", *shop.days, "--state", shop.state).error
    assert "trying the one before" in obey(error, "with: ").stderr
    assert (shop.state / "checkpoint.damaged").read_bytes()[-99:] == damaged[-99:]
    assert shop.replay()["events"]["learned"] == 700 and shop.models() == whole


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("drop --key=x", "no model for key 'x'"),
        ("drop --key=", "no model for key ''"),
        ("rollback --key=x", "no model for key 'x'"),
        ("list --key=x", "no model for key 'x'"),
        ("rollback --key=b", "had no model at"),
        ("rollback --to=2001-01-01", "the oldest snapshot is from"),
        ("rollback --to=2d", "the oldest snapshot is from"),
        ("rollback --to=2999-01-01T00:00+02:00", "nothing has changed since"),
        ("rollback --to=yesterday", "write it as"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(shop, command, words):
    before = {file: file.read_bytes() for file in shop.state.rglob("*") if file.is_file()}
    assert words in shop.do(*command.split()).error
    assert {file: file.read_bytes() for file in shop.state.rglob("*") if file.is_file()} == before


def test_one_key_cannot_be_rewound_in_files(shop):
    shop.learn()
    assert "rewind all keys" in shop.do("rollback", "--key=b", "--rewind").error
    assert shop.events() == dict.fromkeys("abc", 200)


def test_an_action_does_not_cut_the_snapshots_down_to_its_own_budget(shop):
    for _ in range(5):
        shop.learn()
    before = len(shop.listed()["snapshots"])
    assert shop.do("pause", "--snapshot-mb=0.01").code == 0
    assert len(shop.listed()["snapshots"]) >= before - 2 >= 4


def test_a_folder_that_is_in_use_or_is_none_is_refused(shop, tmp_path):
    with folder.locked(shop.state):
        assert "/api/actions" in shop.do("reset").error and shop.do("list").code == 0
    assert "no state folder" in streamfit("state", "drop", tmp_path / "typo").error
    assert not (tmp_path / "typo").exists()


def test_the_key_option_of_other_commands_is_not_the_key_to_drop(shop, monkeypatch):
    monkeypatch.setenv("STREAMFIT_KEY", "a")
    assert len(shop.listed()["models"]) == 3


def test_kill_9_at_any_point_of_a_rollback_leaves_the_old_state_or_the_new_one(shop, tmp_path):
    def held(state):
        return saved_models(state), folder.load(state).metadata.position

    new = held(shop.state)
    shop.learn()
    old, to, found = held(shop.state), shop.listed()["snapshots"][0]["time"], []
    with killer() as run:
        for step in itertools.count(1):
            state = shutil.copytree(shop.state, tmp_path / f"copy{step}")
            command = "state", "rollback", state, "--rewind", "--to", to
            was_killed = run(step, *command)
            found.append([old, new].index(held(state)))
            assert streamfit(*command).code == 0 and held(state) == new
            if not was_killed:
                break
    assert found == sorted(found) and found.count(0) >= 5 and found.count(1) >= 3
