"""A small checkpoint of each format version, which every later release must open.

`python -m tests.support.stored_fixtures` makes the one of the present version. That is only for a
version that has not been released: the files of a released one never change.

The first recording has two keys, of which `a` drifts at event 1,600, and its last event waits for
its label. The second begins with that label.
"""

import json
import shutil
import tempfile
from pathlib import Path

from streamfit.state.checkpoint import VERSION
from tests.support.commands import streamfit
from tests.support.state_topic_fixture import FOLDER

JOINING = "--id=id", "--label-timeout=1h"
MODEL = "--key=@key", "-c", "zone", "--window=200", "--refit-every=50"
RECORDINGS = FOLDER / "sales-v1.arrows", FOLDER / "more-sales-v1.arrows"


def make(scratch):
    first, rest = RECORDINGS
    options = "--state", scratch, *JOINING, *MODEL, "--json"
    saved = streamfit("replay", first, *options).summary
    shutil.copy(scratch / "checkpoint", FOLDER / f"checkpoint-v{VERSION}")
    summaries = {"saved": saved, "continued": streamfit("replay", rest, *options).summary}
    (FOLDER / f"summaries-v{VERSION}.json").write_text(json.dumps(summaries, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
