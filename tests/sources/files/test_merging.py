"""Features and labels in separate files."""

import itertools
import json
import shutil
from unittest import mock

import polars as pl
import pytest

from streamfit.runtime.task import Task
from streamfit.sources.files import columnar, inputs, text
from tests.support.commands import Service, saved_models, streamfit, write_lines
from tests.support.late_labels import (
    DAY,
    JOINING,
    bulk_loaded,
    pairs,
    shifted,
    with_own_time_field,
    write_recording,
    write_recordings,
)

COUNT = 1500
INPUTS = pairs(COUNT)
TIMED = *JOINING, "--time=at", "--max-waiting=200"
FORMATS = ["csv", "jsonl", "parquet", "arrows"]


def write(path, records):
    rows = [record.value for record in records]
    if path.suffix == ".arrows":
        return write_recording(path, records, batch=200)
    if path.suffix == ".jsonl":
        return write_lines(path, rows)
    getattr(pl.DataFrame(rows, infer_schema_length=None), f"write_{path.suffix[1:]}")(path)
    return path


def one_stream(features, labels):
    return sorted([*features, *labels], key=lambda record: record.timestamp)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK", 6000)
    monkeypatch.setattr(text, "HEAD_LINES", 8)
    monkeypatch.setattr(columnar, "MOST_ROWS", 250)
    monkeypatch.setattr(columnar, "FEWEST_ROWS", 250)
    monkeypatch.setattr("streamfit.sources.kafka.merge.STEP_MESSAGES", 170)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """The summary of the same events in the order in which they happened."""
    path = tmp_path_factory.mktemp("live") / "all.jsonl"
    summary = streamfit("replay", write(path, one_stream(*INPUTS)), *TIMED).summary
    assert summary["events"]["learned"] == COUNT
    return summary


@pytest.mark.parametrize(
    "formats", [*zip(FORMATS, FORMATS, strict=True), ("csv", "arrows"), ("jsonl", "parquet")]
)
def test_two_files_give_what_one_stream_gives(tmp_path, live, small_pieces, formats):
    files = [write(tmp_path / f"{i}.{formats[i]}", INPUTS[i]) for i in (0, 1)]
    assert streamfit("replay", *files, *TIMED).summary == live
    assert streamfit("replay", *files[::-1], *TIMED).summary == live


def test_each_input_may_be_in_several_files(tmp_path, live):
    files = [
        write(tmp_path / f"{side}-{start}.csv", INPUTS[side][start : start + 500])
        for start in range(0, COUNT, 500)
        for side in (0, 1)
    ]
    (empty := tmp_path / "empty.csv").touch()
    assert streamfit("replay", *files, empty, *TIMED).summary == live


def test_features_are_inferred_from_their_own_file_and_labels_keep_other_columns(tmp_path, live):
    features = write(tmp_path / "features.csv", INPUTS.features)
    rows = [record.value | {"stars": 4, "a": 1e6} for record in INPUTS.labels]
    pl.DataFrame(rows).drop("a").write_csv(labels := tmp_path / "labels.csv")
    options = [option for option in TIMED if option not in ("-x", "a")]
    assert streamfit("replay", labels, features, *options).summary == live


def test_labels_need_no_key_category_or_weight_and_long_ids_stay_whole(tmp_path):
    features, labels = (pl.DataFrame([record.value for record in side]) for side in INPUTS)
    ids, rows = pl.Series("id", range(10**18, 10**18 + COUNT)), pl.int_range(COUNT)
    more = {"shop": rows % 2, "zone": rows % 3, "w": 2}
    features.with_columns(ids, **more).write_csv(tmp_path / "f.csv")
    labels.with_columns(ids, zone=0).write_csv(tmp_path / "l.csv", separator=";")
    options = "--key=shop", "-c", "zone", "--weight=w"
    summary = streamfit("replay", tmp_path / "f.csv", tmp_path / "l.csv", *TIMED, *options).summary
    assert [model["events"] for model in summary["models"]] == [COUNT // 2] * 2


def test_a_derived_target_may_come_from_the_file_of_labels(tmp_path):
    files = [write(tmp_path / f"{i}.csv", INPUTS[i]) for i in (0, 1)]
    model = streamfit("replay", *files, *TIMED, "--derive=twice=2*y", "-y", "twice").model
    assert model["events"] == COUNT
    assert model["window"]["coefficients"]["a"] == pytest.approx(6, abs=0.05)


def test_labels_without_times_are_read_in_turn(tmp_path):
    features = write(tmp_path / "f.csv", INPUTS.features)
    pl.DataFrame([r.value for r in INPUTS.labels]).drop("at").write_csv(tmp_path / "l.csv")
    for files in (features, tmp_path / "l.csv"), (tmp_path / "l.csv", features):
        result = streamfit("replay", *files, *JOINING, "--time=at")
        assert result.model["events"] == COUNT and "--label-time" in result.stderr


@pytest.mark.parametrize("kind", FORMATS)
def test_labels_may_have_their_own_time_field(tmp_path, live, kind):
    labels = with_own_time_field(INPUTS.labels)
    files = write(tmp_path / f"f.{kind}", INPUTS.features), write(tmp_path / f"l.{kind}", labels)
    both = write(tmp_path / f"both.{kind}", one_stream(INPUTS.features, labels))
    for paths in files, [both]:
        assert streamfit("replay", *paths, *TIMED, "--label-time=done").summary == live


def test_a_time_field_that_a_file_lacks_is_named(tmp_path):
    labels = write(tmp_path / "l.csv", with_own_time_field(INPUTS.labels))
    replay = "replay", write(tmp_path / "f.csv", INPUTS.features), labels, *JOINING
    assert "no field 'done'" in streamfit(*replay, "--time=done").error
    assert "did you mean 'done'" in streamfit(*replay, "--time=at", "--label-time=don").error
    assert "--label-time needs" in streamfit(*replay, "--label-time=done").error


def test_labels_may_come_through_a_pipe_or_in_a_later_run(tmp_path):
    features, labels = (write(tmp_path / f"{i}.csv", INPUTS[i]) for i in (0, 1))
    with (
        labels.open() as pipe,
        Service("replay", features, "-", *JOINING, "--time=at", stdin=pipe) as run,
    ):
        assert run.wait().model["events"] == COUNT
    state = "--state", tmp_path / "s"
    streamfit("replay", write(tmp_path / "f.jsonl", INPUTS.features), *JOINING, "--time=at", *state)
    assert streamfit("replay", labels, *state, "--json").model["events"] == COUNT


def test_a_misspelled_name_is_still_refused(tmp_path):
    files = [write(tmp_path / f"{i}.csv", INPUTS[i]) for i in (0, 1)]
    assert "'b'" in streamfit("replay", *files, *TIMED, "-x", "b").error
    assert "'yy'" in streamfit("replay", *files, *TIMED, "-y", "yy").error
    files[1].write_text("id,at,y\n")
    assert "a file that has some labels" in streamfit("replay", *files, *TIMED).error


def test_parts_of_one_stream_are_read_in_turn(tmp_path):
    """Even where one has only labels, or begins with them, and the times overlap."""
    features, labels = pairs(3000, delay=0)
    for number, parts in enumerate(
        [
            [features[:1500], labels[:1500] + features[1500:], labels[1500:] + features[:1]],
            [one_stream(features, labels[:2500]), labels[2500:]],
        ]
    ):
        files = [write(tmp_path / f"{number}-{i}.jsonl", part) for i, part in enumerate(parts)]
        whole = write(tmp_path / "whole.jsonl", itertools.chain(*parts))
        options = *JOINING, "--time=at"
        assert (
            streamfit("replay", *files, *options).summary
            == streamfit("replay", whole, *options).summary
        )


def test_rejects_name_their_own_file_and_line(tmp_path):
    features, labels = (write(tmp_path / f"{i}.csv", INPUTS[i][:5]) for i in (0, 1))
    with labels.open("a") as file:
        file.write("o9,1700000099000,many\n1,2,3,4,5\n")
    options = *JOINING, "--time=at", "--max-waiting=4", "--dead-letters", tmp_path / "dead"
    assert streamfit("replay", labels, features, *options).model["events"] == 4
    letters = map(json.loads, (tmp_path / "dead").read_text().splitlines())
    assert {(letter["file"], letter["line"], letter["reason"]) for letter in letters} == {
        (str(features), 6, "too_many_waiting"),
        (str(labels), 7, "not_a_number"),
        (str(labels), 8, "malformed"),
    }


def awkward_files(folder, kind):
    features, labels = pairs(COUNT, partitions=3)
    features = shifted(features, 3 * DAY, {100, 101, 700})
    files = [write(folder / f"f.{kind}", features), write(folder / f"l.{kind}", labels)]
    if kind == "csv":
        lines = files[1].read_text().splitlines(keepends=True)
        files[1].write_text(
            "".join(line + "1,2,3,4\n" * (i % 200 == 9) for i, line in enumerate(lines))
        )
    return files


@pytest.mark.parametrize("kind", FORMATS)
def test_a_merge_resumes_from_any_checkpoint_with_the_same_bits(tmp_path, small_pieces, kind):
    files, copies, stage = awkward_files(tmp_path, kind), {}, Task.stage

    def copying(task):
        def finish(commit=stage(task)):  # noqa: B008
            commit()
            name = tmp_path / f"copy-{len(copies)}"
            name.mkdir()
            copies[name] = shutil.copy(tmp_path / "s" / "checkpoint", name)

        return finish

    # Committing in step makes a checkpoint after every batch.
    every_batch = mock.patch("streamfit.runtime.commits.Committer.tick", lambda self: self.commit())
    with mock.patch.object(Task, "stage", copying), every_batch:
        straight = streamfit("replay", *files, *TIMED, "--state", tmp_path / "s").summary
    assert straight["events"]["learned"] == COUNT and len(copies) > 12
    for copy in list(copies)[:: len(copies) // 12]:
        assert streamfit("replay", *files, *TIMED, "--state", copy).summary == straight
        assert saved_models(copy) == saved_models(tmp_path / "s")
    assert streamfit("replay", *files, *TIMED, "--state", tmp_path / "s").summary == straight


@pytest.mark.parametrize("kind", FORMATS)
def test_files_that_have_grown_give_only_their_new_rows(tmp_path, small_pieces, kind):
    whole = pairs(COUNT, partitions=2)
    for count in 600, COUNT:
        files = [write(tmp_path / f"{i}.{kind}", whole[i][:count]) for i in (0, 1)]
        summary = streamfit(
            "replay", *files, *JOINING, "--time=at", "--state", tmp_path / "s"
        ).summary
    assert summary["events"] == {"learned": COUNT, "predicted": COUNT, "rejected": 0, "waiting": 0}


def test_a_recording_is_known_again_under_another_timeout(tmp_path):
    features, labels = bulk_loaded(pairs(COUNT, partitions=3))
    files = write_recordings(tmp_path, (features, labels))
    first = streamfit("replay", *files, *TIMED, "--state", tmp_path / "s").summary
    again = streamfit("replay", *files, "--label-timeout=90d", "--state", tmp_path / "s", "--json")
    assert again.summary == first and first["events"]["learned"] == COUNT
