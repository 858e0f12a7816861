"""`streamfit inspect`: show saved models, without disturbing a process that is using them."""

from pathlib import Path
from typing import Any

from streamfit.adapters import state_folder
from streamfit.commands import terminal
from streamfit.core.pooling import pooled
from streamfit.errors import StreamfitError
from streamfit.formats.state import summarise
from streamfit.options.service import InspectOptions, PrintOptions
from streamfit.service.outputs import inert


def main(path: str, options: InspectOptions, printing: PrintOptions) -> None:
    states = [state_folder.load(path)]
    if options.export:
        _export(summarise(states)["models"], Path(options.export))
    if options.pooled:
        banks = [state.models for state in states if state.models is not None]
        if not banks:
            raise StreamfitError(f"{path} has learned nothing yet, so there is nothing to pool")
        (terminal.print_json if printing.json else terminal.print_fit)(pooled(banks))
    else:
        (terminal.print_json if printing.json else terminal.print_summary)(summarise(states))


def _export(models: list[dict[str, Any]], path: Path) -> None:
    """Write a row for each key and coefficient."""
    import polars as pl

    rows = []
    for model in models:
        window, errors = terminal.theta(model["window"]), model["window"]["std_errors"]
        for name, value in terminal.theta(model["sgd"]).items():
            rows.append(
                (model["key"], name, value, window[name], errors.get(name), model["events"])
            )
    schema = {"key": str, "feature": str, "sgd": float, "window": float, "std_error": float}
    table = pl.DataFrame(rows, schema | {"events": int}, orient="row")
    match path.suffix.lower():
        case ".parquet":
            table.write_parquet(path)
        case ".csv":
            table.with_columns(inert(table["key"]), inert(table["feature"])).write_csv(path)
        case _:
            raise StreamfitError(f"--export {path} must end in .csv or .parquet")
