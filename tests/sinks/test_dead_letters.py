import copy
import errno
import json
import os
import random
import resource
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from streamfit.batches import NULL, Reject
from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.sinks.dead_letters import DeadLetterFile
from streamfit.state.state import Metadata
from tests.support.commands import ANY_PORT, Service, read_lines, sales, streamfit, write_lines

LETTER = 140
"""About the bytes of each letter that a `Process` writes."""


class Process:
    """Rejects one line of its input after another, and goes back to its checkpoint at a crash."""

    def __init__(self, folder, cap=1e8):
        self.path, self.cap = folder / "letters.jsonl", cap
        self.older = folder / "letters.jsonl.old"
        self.saved = Metadata(ModelOptions(), FieldOptions()), 0
        self.sink = None
        self.restart()

    def restart(self):
        if self.sink:
            self.sink.close()
        self.metadata, self.line = copy.deepcopy(self.saved)
        self.sink = DeadLetterFile(self.path, "letters", self.metadata, self.cap)
        return self.commit()

    def reject(self, count, value=b"{"):
        lines = range(self.line + 1, self.line + 1 + count)
        rejects = [Reject("malformed", "cut off", "input", NULL, line, value) for line in lines]
        self.metadata.dead_letters_dropped += self.sink.rejected(rejects)
        self.line += count
        return self

    def commit(self):
        self.sink.flush(self.metadata, [])
        self.sink.sync()
        self.saved = copy.deepcopy((self.metadata, self.line))
        return self

    @property
    def dropped(self):
        return self.metadata.dead_letters_dropped

    @property
    def kept(self):
        return lines_in(self.older, self.path)


def lines_in(*paths):
    return [letter["line"] for path in paths if path.exists() for letter in read_lines(path)]


def test_past_the_cap_the_newest_are_kept_and_the_rest_counted(tmp_path):
    file, path = write_lines(tmp_path / "a", sales(10) + [b"{"] * 800), tmp_path / "d"
    result = streamfit("replay", file, "--dead-letters", path, "--dead-letter-mb=0.01", "--json")
    files = tmp_path / "d.old", path
    assert 4700 < sum(file.stat().st_size for file in files) <= 10_000
    dropped = result.summary["dead_letters_dropped"]
    assert lines_in(*files) == list(range(11 + dropped, 811))
    assert result.stderr.count("--dead-letter-mb") == 1
    assert f"{dropped} dead letters were dropped" in result.stderr


def test_a_letter_that_exceeds_the_cap_displaces_no_other(tmp_path):
    process = Process(tmp_path, 20 * LETTER).reject(3).reject(1, b"x" * 10_000).reject(1)
    assert (process.kept, process.dropped) == ([1, 2, 3, 5], 1)


def test_a_cap_of_nothing_keeps_nothing(tmp_path):
    process = Process(tmp_path, 0).reject(3)
    assert (process.kept, process.dropped) == ([], 3)


@pytest.mark.parametrize("seed", range(10))
def test_each_letter_stands_once_or_is_counted_whenever_the_crashes_come(tmp_path, seed):
    process, pick = Process(tmp_path, 20 * LETTER), random.Random(seed)
    for _ in range(100):
        process.reject(pick.choice([0, 1, 2, 5, 11, 30]))
        pick.choice([process.commit, process.restart, lambda: None])()
        assert process.kept == list(range(1 + process.dropped, 1 + process.line))
    assert process.dropped > 100


@pytest.mark.parametrize("committed", [0, 3])
@pytest.mark.parametrize("later", [0, 4])
def test_a_renamed_file_is_left_and_a_crash_repeats_none_of_it(tmp_path, committed, later):
    process = Process(tmp_path).reject(committed).commit().reject(2)
    renamed = process.path.rename(tmp_path / "letters.jsonl.1")
    if later:
        process.reject(later)
    assert (len(lines_in(renamed)), len(process.kept)) == (committed + 2, later)
    process.restart().reject(7)
    assert lines_in(renamed, process.path) == list(range(1, committed + 8))


@pytest.mark.parametrize("empty", [Path.unlink, lambda path: os.truncate(path, 0)])
@pytest.mark.parametrize("later", [2, 5, 9])
def test_an_emptied_file_is_followed_whatever_it_grows_to_before_a_crash(tmp_path, empty, later):
    process = Process(tmp_path).reject(5).commit()
    empty(process.path)
    assert process.reject(later).kept == list(range(6, 6 + later))
    assert process.restart().reject(3).kept == [6, 7, 8]
    assert process.dropped == 0


def test_a_restart_keeps_a_file_that_was_edited_meanwhile(tmp_path):
    process = Process(tmp_path).reject(5).commit()
    kept = [letter | {"note": "seen " * 100} for letter in read_lines(process.path)[2:]]
    process.path.write_text("\n".join(map(json.dumps, kept)))
    assert process.restart().reject(1).kept == [3, 4, 5, 6]


@pytest.mark.parametrize("tail", [b'{"num', b'{"number": 4', b'{"number": 4, "fi', b"\0" * 99])
def test_a_torn_letter_is_cut_off(tmp_path, tail):
    process = Process(tmp_path).reject(3).commit()
    process.path.write_bytes(process.path.read_bytes() + tail)
    assert process.restart().reject(1).kept == [1, 2, 3, 4]


def test_the_letters_of_an_earlier_run_are_kept(tmp_path):
    Process(tmp_path).reject(3)
    assert Process(tmp_path).reject(2).restart().reject(1).kept == [1, 2, 3, 1]


def test_a_checkpoint_that_has_only_the_length_cuts_there(tmp_path):
    process = Process(tmp_path)
    process.path.write_text('{"line": 1}\n{"line": 2}\n')
    process.saved = Metadata(ModelOptions(), FieldOptions(), output_sizes={"letters": 12}), 1
    assert process.restart().reject(2).restart().reject(1).kept == [1, 2]


def test_letters_without_numbers_are_counted_when_a_crash_follows_their_deletion(tmp_path):
    process = Process(tmp_path, 20 * LETTER)
    process.path.write_text('{"line": 1}\n{"line": 2}\n')
    process.saved = Metadata(ModelOptions(), FieldOptions(), output_sizes={"letters": 24}), 2
    process.restart().reject(25).restart().reject(3)
    assert (process.kept, process.dropped) == ([3, 4, 5], 2)


def test_a_folder_that_is_copied_goes_on_with_its_own_letters(tmp_path):
    (first := tmp_path / "first").mkdir()
    process = Process(first).reject(3).commit().reject(2)
    process.path = shutil.copytree(first, tmp_path / "second") / process.path.name
    assert process.restart().reject(1).kept == [1, 2, 3, 4]
    assert lines_in(first / process.path.name) == [1, 2, 3, 4, 5]


def test_a_link_stays_and_its_file_is_rotated(tmp_path):
    (tmp_path / "letters.jsonl").symlink_to(tmp_path / "real")
    process = Process(tmp_path, 20 * LETTER).reject(15)
    assert process.path.is_symlink()
    assert lines_in(tmp_path / "real.old", process.path) == list(range(1, 16))


def test_a_file_that_cannot_be_renamed_is_emptied_for_the_newest(tmp_path):
    (tmp_path / "letters.jsonl.old").mkdir()
    process = Process(tmp_path, 20 * LETTER).reject(35)
    assert 0 < process.dropped < 35
    assert lines_in(process.path) == list(range(1 + process.dropped, 36))


def test_a_pipe_gets_every_letter(tmp_path):
    os.mkfifo(pipe := tmp_path / "letters.jsonl")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        process = Process(tmp_path, 20 * LETTER).reject(50).commit()
        assert (reader.read().count(b"\n"), process.dropped) == (50, 0)


def test_a_sync_that_fails_holds_up_no_checkpoint(tmp_path, monkeypatch, caplog):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    process = Process(tmp_path).reject(1)
    monkeypatch.setattr(os, "fsync", fail)
    process.commit().commit()
    assert caplog.text.count("may be lost: No space left on device") == 1


class SmallDisk:
    """A file system of 1 MB, of which 200 kB are free."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "ballast").write_bytes(bytes(800_000))

    def limit(self):
        """Nothing more is needed in the service's process."""

    def make_room(self, service):
        (self.folder / "ballast").unlink()


class SizeLimit:
    """What stands in for a small disk where none can be mounted."""

    def __init__(self, folder):
        self.folder = folder

    def limit(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))

    def make_room(self, service):
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        yield SizeLimit(tmp_path)
        return
    try:
        yield SmallDisk(tmp_path)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_on_a_full_disk_it_learns_and_predicts_and_counts_what_it_drops(disk, tmp_path_factory):
    # With the kernels in their cache, the service has no other large file to write.
    streamfit("replay", write_lines(tmp_path_factory.mktemp("warm") / "a", [*sales(20), b"{"]))
    command = "replay", "-", "--state", disk.folder / "state", ANY_PORT, "--checkpoint-every=0"
    with Service(*command, "--json", stdin=subprocess.PIPE, preexec_fn=disk.limit) as service:

        def send(good, bad, rejected):
            lines = [json.dumps(event).encode() for event in sales(good)] + [b"{"] * bad
            service.process.stdin.write(b"\n".join(lines) + b"\n")
            service.process.stdin.flush()
            service.wait_for(lambda: service.events("rejected") == rejected)

        send(100, 3000, 3000)
        service.wait_for(lambda: "cannot be written" in service.log)
        send(100, 10, 3010)
        assert service.events() == 200
        assert httpx.post(f"{service.url}/predict", json=sales(1)[0], timeout=60).is_success
        send(1, 0, 3010)
        service.wait_for(lambda: service.events() == 201)
        disk.make_room(service)
        send(0, 5, 3015)
        result = service.stop()
    kept = lines_in(disk.folder / "state" / "dead-letters.jsonl")
    dropped = result.summary["dead_letters_dropped"]
    assert len(kept) + dropped == 3015 and 1000 < dropped < 3000
    assert kept[:100] == list(range(101, 201)) and kept[-5:] == list(range(3212, 3217))
    assert result.stderr.count("cannot be written") == 1 and "Traceback" not in result.stderr
