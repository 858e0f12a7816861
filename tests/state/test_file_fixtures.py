import json
import re
import shutil

import pytest

from streamfit.state.checkpoint import VERSION
from tests.support.commands import streamfit
from tests.support.stored_fixtures import FOLDER, JOINING, MODEL, RECORDINGS

EXACT = "/events|/window/coefficients"
"""What new events must give in any release, however its SGD has been improved."""


def leaves(value, path=""):
    """A nested document as one flat dict."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, f"{path}/{key}").items()}


def assert_has(summary, version, name, only=""):
    """What the summary had then is still there. Another processor may round otherwise."""
    then = leaves(json.loads((FOLDER / f"summaries-v{version}.json").read_text())[name])
    requested = {
        path: pytest.approx(value, rel=1e-6) if isinstance(value, float) else value
        for path, value in then.items()
        if re.search(only, path)
    }
    now = leaves(summary)
    assert requested and {path: now[path] for path in requested} == requested


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_checkpoint_of_each_format_version_opens_whole_and_goes_on(tmp_path, version):
    shutil.copy(FOLDER / f"checkpoint-v{version}", tmp_path / "checkpoint")
    saved = streamfit("inspect", tmp_path, "--json").summary
    assert_has(saved, version, "saved")
    assert saved["events"]["waiting"] == 1 and any(model["alarms"] for model in saved["models"])
    continued = streamfit("replay", *RECORDINGS, "--state", tmp_path, *JOINING, "--json").summary
    assert_has(continued, version, "continued", EXACT)
    assert continued["events"]["waiting"] == 0


def test_a_recording_of_format_version_1_replays():
    summary = streamfit("replay", RECORDINGS[0], *JOINING, *MODEL, "--json").summary
    assert_has(summary, 1, "saved", EXACT)
