"""The public data sets, which live beside the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("STREAMFIT_SHARED", ROOT.parent / "shared"))
DATA = SHARED / "data"

needs_shared = pytest.mark.skipif(
    not DATA.is_dir() and os.environ.get("CI") != "true",
    reason="../shared is not beside the checkout",
)
"""With CI=true nothing is skipped, so a test fails on the file that it cannot find."""
