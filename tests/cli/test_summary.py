"""The closing table and `inspect --export`, for models with every kind of term."""

import re

import numpy as np
import pandas as pd
import pytest

from streamfit import Learner
from tests.support.commands import streamfit

COUNT = 6000
TERMS = "-xa", "-xb", "-czone", "-cshop", "--curve=b"

pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def rows():
    """The parts of y have standard deviations of 20 (a), 8 (shop), 3 (b, bent) and 0.8 (zone)."""
    random = np.random.default_rng(0)
    a, b, noise = random.uniform(-1, 1, (3, COUNT)) * 3**0.5
    shop, zone = random.integers(300, size=COUNT), random.integers(3, size=COUNT)
    y = 20 * a + 8 * random.normal(size=300)[shop] + 6 * abs(b) + zone + noise
    names = {"shop": [f"=s{each}" for each in shop], "zone": np.array(["n", "e", "s"])[zone]}
    rows = pd.DataFrame({"a": a, "b": b, "y": y} | names)
    rows.to_csv("rows.csv", index=False)
    return rows


def table_of(printed):
    """The first cell of each row."""
    return re.findall(r"(?m)^  +(\S.*?)  ", printed)[1:]


def test_the_table_leads_with_the_terms_that_matter_most(rows):
    names = table_of(streamfit("replay", "rows.csv", *TERMS).stdout)
    assert names[:2] == ["a", "shop, 300 levels"] and names[2].startswith("curve(b), ")
    levels = names.index("zone, 3 levels") + 1
    assert set(names[levels : levels + 3]) == {"zone=n", "zone=e", "zone=s"}
    assert names[-1] == "(intercept)"


@pytest.mark.parametrize(("most", "warnings"), [(200, 1), (300, 0)])
def test_levels_are_not_forgotten_in_silence(rows, most, warnings):
    result = streamfit("replay", "rows.csv", *TERMS, f"--max-levels={most}")
    assert result.code == 0 and result.stderr.count("levels are forgotten") == warnings


def test_the_level_that_others_are_measured_from_is_not_called_unidentified(rows):
    zones = ["gone"] * 50 + ["n", "s"] * 1000
    rows[: len(zones)].assign(zone=zones).to_csv("rows.csv", index=False)
    options = "rows.csv", "-xa", "-czone"
    fitted = streamfit("fit", *options).stdout
    assert "reference level: zone=gone\n" in fitted and "unidentified" not in fitted
    replayed = streamfit("replay", *options, "--window=500", "--state=state").stdout
    for printed in replayed, streamfit("inspect", "state", "--pooled").stdout:
        assert "reference level: zone=n\nunidentified: zone=gone\n" in printed


@pytest.mark.parametrize("options", [(), ("--key=c0",)])
def test_a_wide_model_and_many_keys_fit_on_a_screen(options):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1500, 20))).add_prefix("x")
    rows["y"] = 50 * rows.x13 + 10 * rows.x7 + random.normal(size=len(rows))
    rows = rows.assign(**{f"c{i}": random.integers(15, size=len(rows)) for i in range(5)})
    rows.to_csv("wide.csv", index=False)
    categories = (f"-cc{i}" for i in range(1, 5))
    printed = streamfit("replay", "wide.csv", *categories, *options).stdout
    assert len(printed.splitlines()) <= 30 and max(map(len, printed.splitlines())) <= 100
    if options:
        assert "most important terms: x13 " in printed and "models: 15" in printed
    else:
        assert table_of(printed)[:2] == ["x13", "x7"] and "more terms" in printed


def test_a_prediction_can_be_worked_out_from_the_export(rows):
    assert streamfit("replay", "rows.csv", *TERMS, "--state=state").code == 0
    assert streamfit("inspect", "state", "--export=terms.parquet").code == 0
    asked = rows[abs(rows.b) < 1.5][:50].drop(columns="y")
    table = pd.read_parquet("terms.parquet")
    value = table.set_index("feature").sgd
    total = value["(intercept)"] + value["(level)"] + value["a"] * asked.a + value["b"] * asked.b
    for term, cells in table[table.kind.isin(["category", "curve"])].groupby("term"):
        if term == "curve(b)":
            total += np.interp(asked.b, cells["at"].astype(float), cells.sgd)
        else:
            field = term.removeprefix("recent(").removesuffix(")")
            total += asked[field].map(cells.set_index("at").sgd)
    assert Learner.load("state").predict_many(asked) == pytest.approx(total.to_numpy(), abs=1e-6)


def test_the_export_has_every_term_of_every_key(rows):
    rows.assign(half=np.arange(COUNT) % 2).to_csv("rows.csv", index=False)
    options = *TERMS, "--cross=a:zone", "--key=half", "--state=state", "--json"
    done = streamfit("replay", "rows.csv", *options)
    assert streamfit("inspect", "state", "--export=terms.csv").code == 0
    table = pd.read_csv("terms.csv", dtype={"key": str})
    for model in done.summary["models"]:
        own = table[table.key == model["key"]].groupby("term")
        assert set(own.groups) == {"(intercept)", "(level)", *(t["name"] for t in model["terms"])}
        assert own.sgd.first()["(level)"] == pytest.approx(model["sgd"]["level"])
        assert set(own.get_group("shop")["at"]) == {f"'=s{number}" for number in range(300)}
        assert set(own.get_group("cross(a,zone)").at_2) == {"n", "e", "s"}
    assert ".parquet" in streamfit("inspect", "state", "--export=terms.txt").error
