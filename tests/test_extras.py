"""A plain install, which has none of the extras' packages."""

import subprocess
import sys

import polars as pl
import pytest

from tests.support.commands import ANY_PORT, Result
from tests.support.shared import ROOT

PLAIN = """
import sys
sys.modules |= dict.fromkeys(["botocore", "pandas", "pyarrow", "river", "scipy"])
from streamfit.cli import app
app.main()
"""
SALES = ROOT / "examples/sales.csv", "-y", "price", "-c", "zone"


def plain(*arguments):
    command = [sys.executable, "-c", PLAIN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize(
    "command", [("demo", "--seconds=0.5", ANY_PORT), ("replay", *SALES), ("fit", *SALES)]
)
def test_the_main_commands_need_no_extra(command):
    assert plain(*command, "--json").summary


def test_what_needs_an_extra_names_it(embedded, tmp_path):
    pl.DataFrame({"a": [1], "y": [2]}).write_parquet(parquet := tmp_path / "rows")
    for extra, *command in (
        ("arrow", "replay", parquet),
        ("arrow", "record", *embedded.arguments, "--topic=any", tmp_path / "recording"),
        ("river", "replay", *SALES, "--challenger=linear_model.LinearRegression"),
    ):
        assert plain(*command).error.endswith(f"pip install 'streamfit[{extra}]'")
