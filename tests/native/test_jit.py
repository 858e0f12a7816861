import os
import subprocess
import sys

import pytest

from tests.support.shared import ROOT

PACKAGE = {
    "__init__.py": "",
    "inner.py": "from streamfit.native.jit import step\n@step\ndef value(): return 1\n",
    "outer.py": (
        "from streamfit.native.jit import stepped_kernel\nfrom toy.inner import value\n"
        "def twice(): return 2 * value()\n"
        "print(stepped_kernel(twice)())\n"
    ),
}


@pytest.mark.parametrize("cache", ["cache", "toy/inner.py/unwritable"])
def test_kernels_compile_once_say_so_and_follow_edits_to_what_they_call(tmp_path, cache):
    (tmp_path / "toy").mkdir()
    for name, source in PACKAGE.items():
        (tmp_path / "toy" / name).write_text(source)
    places = {"STREAMFIT_CACHE_DIR": tmp_path / cache, "TMPDIR": tmp_path, "PYTHONPATH": ROOT}

    def run():
        command = [sys.executable, "-B", "-c", "import toy.outer"]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | places, text=True, capture_output=True
        )
        return done.stdout.strip(), done.stderr.count("compiling")

    assert [run(), run()] == [("2", 1), ("2", 0)]
    (tmp_path / "toy" / "inner.py").write_text(PACKAGE["inner.py"].replace("1", "3"))
    assert run() == ("6", 1)
    assert {path.name for path in (tmp_path / "toy").iterdir()} == set(PACKAGE)
