import os
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

MARK = 0x1122334455667788
"""A constant that can be found in the machine code."""
PACKAGE = {
    "__init__.py": "",
    "inner.py": f"from streamfit.native.jit import step\n@step\ndef value(): return {MARK}\n",
    "outer.py": (
        "from streamfit.native.jit import stepped_kernel\nfrom toy.inner import value\n"
        "@stepped_kernel\ndef answer(): return value()\n"
        "@stepped_kernel\ndef other(): return 7\n"
        "@stepped_kernel\ndef item(values, i): return values[i]\n"
    ),
}
COMPILED, LOADED = (str(MARK), 1), (str(MARK), 0)


@pytest.fixture
def run(tmp_path):
    """Print an expression in a new process. Give its last line, and how often it announced work."""
    (tmp_path / "toy").mkdir()
    for name, source in PACKAGE.items():
        (tmp_path / "toy" / name).write_text(source)

    def run(expression="answer()", cache="cache", check_bounds=""):
        places = {"STREAMFIT_CACHE_DIR": tmp_path / cache, "TMPDIR": tmp_path, "PYTHONPATH": ROOT}
        done = subprocess.run(
            [sys.executable, "-B", "-c", f"from toy.outer import *; print({expression})"],
            cwd=tmp_path,
            env=os.environ | places | {"STREAMFIT_CHECK_BOUNDS": check_bounds},
            text=True,
            capture_output=True,
        )
        return (done.stdout or done.stderr).splitlines()[-1], done.stderr.count("compiling")

    return run


@pytest.mark.parametrize("cache", ["cache", "toy/inner.py/unwritable"])
def test_kernels_compile_once_say_so_and_follow_edits_to_what_they_call(tmp_path, run, cache):
    assert [run(cache=cache), run(cache=cache)] == [COMPILED, LOADED]
    (tmp_path / "toy" / "inner.py").write_text(PACKAGE["inner.py"].replace(str(MARK), "3"))
    assert run(cache=cache) == ("3", 1)
    assert {path.name for path in (tmp_path / "toy").iterdir()} == set(PACKAGE)


DAMAGE = {
    "empty": lambda good, other: b"",
    "truncated": lambda good, other: good[: len(good) // 2],
    "zeroed": lambda good, other: bytes(len(good)),
    "still unpickles": lambda good, other: good.replace(MARK.to_bytes(8, sys.byteorder), bytes(8)),
    "another kernel's": lambda good, other: other,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.long
def test_a_damaged_cache_is_not_run_but_mended(tmp_path, run, damage):
    assert run("other() and answer()") == COMPILED
    answer, other = sorted((tmp_path / "cache").glob("*/*"))
    damaged = DAMAGE[damage](answer.read_bytes(), other.read_bytes())
    assert damaged != answer.read_bytes()
    answer.write_bytes(damaged)
    assert [run(), run()] == [COMPILED, LOADED]


def test_checked_kernels_refuse_a_bad_index_and_are_cached_apart(run):
    past_the_end = "item(memoryview(b'abc')[:2], 2)"
    refused = "IndexError: index is out of bounds"
    assert run(past_the_end) == (str(ord("c")), 1)
    assert run(past_the_end, check_bounds="1") == (refused, 1)
    assert run(past_the_end, check_bounds="1") == (refused, 0)
    assert run(past_the_end) == (str(ord("c")), 0)
