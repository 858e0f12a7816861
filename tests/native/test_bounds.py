"""A part of the tests, run again with every index checked.

The mode is fixed when streamfit is imported, so they need a process of their own.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHECKED = [
    "tests/native/slips.py",
    "tests/model/test_models.py",
    "tests/model/test_window.py",
    "tests/model/test_sgd.py",
    "tests/model/drift/test_alarms.py",
    "tests/transforms/test_join.py",
    "tests/state/test_deleting.py",
    "tests/state/test_loading.py",
]


@pytest.mark.timeout(600)
def test_kernels_stay_inside_their_arrays():
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *CHECKED],
        cwd=ROOT,
        env=os.environ | {"STREAMFIT_CHECK_BOUNDS": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
