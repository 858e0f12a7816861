"""The public data sets and drift scenarios, which live beside the checkout."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("STREAMFIT_SHARED", ROOT.parent / "shared"))
DATA = SHARED / "data"

needs_shared = pytest.mark.skipif(not DATA.is_dir(), reason="../shared is not beside the checkout")


@functools.cache
def scenarios():
    """The module of synthetic streams with a known truth."""
    spec = importlib.util.spec_from_file_location("scenarios", SHARED / "scenarios.py")
    module = sys.modules["scenarios"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
