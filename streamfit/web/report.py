"""The dashboard as one file that needs no server, after `replay`, `fit` or `compare`."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from streamfit.errors import StreamfitError
from streamfit.runtime.history import History
from streamfit.runtime.service import Service
from streamfit.web import model_view, page, views
from streamfit.web.conditions import conditions_of_comparison
from streamfit.web.model_list import ModelList
from streamfit.web.views import Json

log = logging.getLogger(__name__)

MAX_KEYS = 1000
MAX_CHARTS = 250
"""The coefficients of one model whose past a report carries."""
MAX_NUMBERS = 300_000
"""For the charts of all its models, and as many again for their coefficients."""
_LATEST_ALARMS = 100


def check_writable(path: str | Path) -> None:
    """Fail before the work that a report is to tell of, and leave any report there alone."""
    file = Path(path)
    with _explained(path), file.open("ab") if file.exists() else TemporaryFile(dir=file.parent):
        pass


def write_replay_report(path: str | Path, service: Service) -> None:
    if not service.counters.outcomes["learned"]:
        log.warning("nothing new was learned, so the report %s is not written", path)
        return
    assert service.history is not None
    with service.tasks.lock:
        # A replay passes all its alarms within moments, so the clock says nothing of them.
        models = ModelList(service, hold_alarms=False)
        report = views.overview(service, models, _LATEST_ALARMS, for_report=True)
        named = [each.key for each in report["conditions"]] + [a["key"] for a in report["alarms"]]
        described = _described(models, service.history, named)
        rows = views.table_rows(models, list(described)) if models.keyed else None
    report |= {"table": rows and {"rows": rows}, "models": list(described.values())}
    write(path, "replay", service.title, report)


def _described(models: ModelList, history: History, named: list[str | None]) -> dict[int, Json]:
    """The models that fit, by row and costliest first, as the terminal lists them.

    There is room first for the costliest few, and for those that the report names anywhere else.
    """
    ranked = models.ranked("cost", descending=True).tolist()
    of_named = (row for key in named if (row := models.row(key)) is not None)
    described: dict[int, Json] = {}
    in_figures = in_charts = 0
    for row in dict.fromkeys([*ranked[: views.TABLE_PAGE], *of_named, *ranked[:MAX_KEYS]]):
        if in_figures > MAX_NUMBERS or len(described) == MAX_KEYS:
            break
        own = described[row] = model_view.figures(models, row)
        in_figures += _size(own)
        if in_charts < MAX_NUMBERS:
            own |= (charts := model_view.charts(history, models, row, own, MAX_CHARTS))
            in_charts += _size(charts)
    return {row: described[row] for row in ranked if row in described}


def _size(value: object) -> int:
    """How many numbers and texts a JSON value holds."""
    if isinstance(value, dict):
        return sum(map(_size, value.values()))
    if isinstance(value, list):
        return len(value) if value and isinstance(value[0], float) else sum(map(_size, value))
    return 1


def write_compare_report(path: str | Path, title: str, result: dict[str, Any]) -> None:
    """Report on the object that `compare --json` prints."""
    write(path, "compare", title, result | {"conditions": conditions_of_comparison(result)})


def write(path: str | Path, kind: str, title: str, report: Json) -> None:
    """An earlier report stays whole until the new one is."""
    data = page.render(report | {"kind": kind, "title": views.readable(title)}).encode()
    with _explained(path):
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)  # A pipe or a device must not be replaced.
            return
        file = Path(path).resolve()
        draft = file.with_name(f".{file.name}.draft")
        try:
            draft.write_bytes(data)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamfitError(
            f"cannot write the report {path} ({error.strerror}): name another file with --report"
        ) from None
