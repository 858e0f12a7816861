import gzip
import io
import json
import os
import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from streamfit.sources.files import columnar
from streamfit.sources.files.recording import RecordingWriter
from tests.support.files import batches, read, rows_of
from tests.support.payloads import messages


def as_csv(values):
    return ("note,y\n" + "".join(f'"a\nb",{y}\n' for y in values)).encode()


def as_json_lines(values):
    return "".join(f'{{"y": {y}}}\r\n' for y in values).encode()


def as_parquet(values):
    pl.DataFrame({"note": "a", "y": values}).write_parquet(file := io.BytesIO())
    return file.getvalue()


def as_recording(values):
    writer = RecordingWriter(file := io.BytesIO(), "events", partitions=1)
    for start in range(0, len(values), 20):
        records = messages([{"y": y} for y in values[start : start + 20]])
        places = np.arange(start, start + len(records))
        writer.add(replace(records, offsets=places, timestamps=places, partitions=0 * places), {})
        writer.flush()
    writer.close()
    return file.getvalue()


def targets(rows):
    return [(json.loads(row) if isinstance(row, bytes) else row)["y"] for row in rows]


@pytest.fixture(autouse=True)
def small_batches(small_blocks, monkeypatch):
    monkeypatch.setattr(columnar, "MOST_ROWS", 7)


@pytest.fixture(params=[as_csv, as_json_lines, as_parquet, as_recording])
def encode(request):
    return request.param


VALUES = list(range(50))


def test_a_stop_after_any_batch_resumes_with_the_next_row(save, encode):
    path = save(encode(VALUES))
    whole, done = read(path), []
    for batch in batches(path):
        done += rows_of(batch.payload) if batch.payload else []
        rest = read(path, position=json.loads(json.dumps(batch.position)))
        assert targets(done + rest.rows) == VALUES
        assert rest.lines == whole.lines[len(done) :]


def test_a_copy_teaches_nothing_unless_asked(save, encode):
    position = read(save(encode(VALUES))).position
    copy = save(gzip.compress(encode(VALUES)))
    assert read(copy, position=position) == ([], [], [], position)
    assert targets(read(copy, position=position, again=True).rows) == VALUES


def test_a_grown_file_gives_its_new_rows_and_its_old_self_none(save, encode):
    old, grown = save(encode(VALUES[:30])), save(encode(VALUES))
    result = read(grown, position=read(old).position)
    assert targets(result.rows) == VALUES[30:]
    assert read(old, grown, position=result.position).rows == []


def test_a_file_that_only_begins_alike_is_new(save, encode):
    other = [*VALUES[:-1], 94, 95]
    position = read(save(encode(VALUES))).position
    assert targets(read(save(encode(other)), position=position).rows) == other


@pytest.mark.parametrize(("growth", "new"), [("\n5,6\n", [6]), ("5\n5,6\n", [45, 6])])
def test_a_last_line_is_read_again_only_if_it_was_still_being_written(save, growth, new):
    position = read(save("a,y\n1,2\n3,4")).position
    assert targets(read(save("a,y\n1,2\n3,4" + growth), position=position).rows) == new


@pytest.mark.parametrize(
    ("piped", "new"), [(VALUES, VALUES[30:]), ([*VALUES[:29], 7, 8], [*VALUES[:29], 7, 8])]
)
def test_a_pipe_is_known_by_its_content_too(save, tmp_path, encode, piped, new):
    position = read(save(encode(VALUES[:30]))).position
    os.mkfifo(path := tmp_path / "pipe")
    writer = threading.Thread(target=path.write_bytes, args=[encode(piped)])
    writer.start()
    assert targets(read(path, position=position).rows) == new
    writer.join()
