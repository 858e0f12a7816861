import json
import re
import shutil

import pytest

from tests.support.commands import streamfit
from tests.support.stored_fixtures import FOLDER, JOINING, MODEL

EXACT = "/events|/window/coefficients"
"""What new events must give in any release, however its SGD has been improved."""


def leaves(value, path=""):
    """A nested document as one flat dict."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, f"{path}/{key}").items()}


def assert_has(summary, name, only=""):
    """What the summary had then is still there. Another processor may round otherwise."""
    then = leaves(json.loads((FOLDER / "summaries-v1.json").read_text())[name])
    requested = {
        path: pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
        for path, value in then.items()
        if re.search(only, path)
    }
    now = leaves(summary)
    assert requested and {path: now[path] for path in requested} == requested


def test_a_checkpoint_of_format_version_1_opens_whole_and_goes_on(tmp_path):
    shutil.copy(FOLDER / "checkpoint-v1", tmp_path / "checkpoint")
    saved = streamfit("inspect", tmp_path, "--json").summary
    assert_has(saved, "saved")
    assert saved["events"]["waiting"] == 1 and any(model["alarms"] for model in saved["models"])
    files = FOLDER / "sales-v1.arrows", FOLDER / "more-sales-v1.arrows"
    assert_has(
        streamfit("replay", *files, "--state", tmp_path, *JOINING, "--json").summary,
        "continued",
        EXACT,
    )


def test_a_recording_of_format_version_1_replays():
    summary = streamfit("replay", FOLDER / "sales-v1.arrows", *JOINING, *MODEL, "--json").summary
    assert_has(summary, "saved", EXACT)
