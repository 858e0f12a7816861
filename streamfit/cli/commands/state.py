"""`streamfit state`: list and repair the models of a state folder or of a group."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamfit.cli import terminal
from streamfit.cli.commands import copy
from streamfit.config.actions import KeyOptions, RollbackOptions, point_in_time
from streamfit.config.kafka import KafkaOptions
from streamfit.config.service import PrintOptions, SnapshotOptions
from streamfit.errors import StreamfitError
from streamfit.runtime import listing, stopped
from streamfit.runtime.actions import Action, Name, UnknownKeyError
from streamfit.state.repairs import spelled_time

_BY = "the command line"
_ROWS_SHOWN = 20


@dataclass(frozen=True)
class Target:
    """What all of these commands are told."""

    kafka: KafkaOptions
    models: KeyOptions
    snapshots: SnapshotOptions
    printing: PrintOptions
    given: frozenset[str]

    def is_group(self, path: str) -> bool:
        # The brokers may come from a file of options that is meant for other commands.
        return "brokers" in self.given and not stopped.is_state_folder(Path(path))


def main_list(path: str, target: Target) -> None:
    key = target.models.key
    if target.is_group(path):
        from streamfit.runtime.group.repair import read_group

        tasks = read_group(target.kafka, path)
    else:
        tasks = stopped.read_folder(Path(path))
    found = {"models": listing.models(tasks, key)} | listing.history(tasks, key, with_models=True)
    if key is not None and not (found["models"] or any(s["model"] for s in found["snapshots"])):
        raise UnknownKeyError(key)
    if target.printing.json:
        terminal.print_json(found)
    else:
        _print_list(found)


def main_rollback(path: str, target: Target, options: RollbackOptions) -> None:
    to = None if options.to is None else point_in_time(options.to)
    _act(path, target, "rollback", to, options.rewind)


def main_reset(path: str, target: Target) -> None:
    _act(path, target, "reset")


def main_drop(path: str, target: Target) -> None:
    _act(path, target, "drop")


def main_pause(path: str, target: Target) -> None:
    _act(path, target, "pause")


def main_resume(path: str, target: Target) -> None:
    _act(path, target, "resume")


main_copy = copy.main


def _act(
    path: str, target: Target, name: Name, to: int | None = None, rewind: bool = False
) -> None:
    action, budget = Action(name, _BY, target.models.key, to, rewind), target.snapshots.budget
    if is_group := target.is_group(path):
        from streamfit.runtime.group.repair import act_on_group

        records = act_on_group(action, target.kafka, path, budget)
    else:
        records = stopped.act_on_folder(action, Path(path), budget)
    if not records:
        raise StreamfitError(f"{path} has no state yet, so there is nothing to change")
    if target.printing.json:
        terminal.print_json({"actions": listing.described(records)})
        return
    print(f"{name} done" + (f" in {len(records)} of the partitions" if is_group else ""))
    if undos := [record.undo for record in records.values() if record.undo is not None]:
        words = ["streamfit", "state", "rollback", path, "--to", spelled_time(max(undos))]
        words += ["--brokers", target.kafka.brokers] * is_group + ["--rewind"] * rewind
        words += [] if action.key is None else [f"--key={action.key}"]
        print(f"to undo it: {shlex.join(words)}")


def _print_list(found: Mapping[str, list[dict[str, Any]]]) -> None:
    for title, rows in found.items():
        shown = rows if title == "snapshots" else rows[:_ROWS_SHOWN]
        print(f"{title}: {len(rows):,}" + ("; --json has them all" if shown != rows else ""))
        flat = [_flattened(row) for row in shown]
        names = dict.fromkeys(name for row in flat for name in row)
        if used := [name for name in names if any(row.get(name) is not None for row in flat)]:
            headings = [name.replace("_", " ") for name in used]
            terminal.print_table(headings, ([row.get(name) for name in used] for row in flat))


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    cells = {name: value for name, value in row.items() if name != "model"}
    cells |= {f"model {name}": value for name, value in (row.get("model") or {}).items()}
    return {n: ("yes" if v else None) if isinstance(v, bool) else v for n, v in cells.items()}
