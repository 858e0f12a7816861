"""`/api/actions`: repairs of a running process, and the snapshots that it could go back to."""

from collections.abc import Mapping
from concurrent.futures import wait
from typing import Any

import msgspec
from starlette.exceptions import HTTPException

from streamfit.config.actions import point_in_time
from streamfit.config.web import TOKEN_VARIABLE
from streamfit.errors import LostError, StreamfitError
from streamfit.runtime import listing
from streamfit.runtime.actions import Action, Name, Planner, Saved, UnknownKeyError
from streamfit.runtime.service import Service
from streamfit.runtime.task import Task
from streamfit.sources.source import Position, TaskId

MAX_BODY = 1 << 16
NO_TOKEN = f"actions need a token: start streamfit with {TOKEN_VARIABLE} or --token-file"

_PATIENCE_SECONDS = 60
_UNKNOWN = "so it may or may not take effect: see GET /api/actions before you try again"
_READS_ONCE = "this process reads its input once: stop it, and use the command line"


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    action: Name
    key: str | None = None
    to: str | None = None
    rewind: bool = False


class Actions:
    def __init__(self, service: Service, has_token: bool) -> None:
        self._service, self._has_token = service, has_token

    def refusal(self) -> str | None:
        """Why this process takes no action at all, if it does not."""
        if any(task.store is None for task in self._service.tasks):
            return "this process saves no state, so it takes no actions"
        return None if self._has_token else NO_TOKEN

    def listed(self, key: str | None) -> dict[str, Any]:
        tasks, why_not = _saved(self._service.tasks.by_id), self.refusal()
        listed = {n: listing.Listed(state, store.snapshots) for n, (state, store) in tasks.items()}
        can_rewind = self._service.check_position is not None
        allowed = {"allowed": why_not is None, "why_not": why_not, "can_rewind": can_rewind}
        return allowed | listing.history(listed, key)

    def take(self, body: bytes, by: str) -> dict[str, Any]:
        """Answer once the action is committed."""
        action, service = _read(body, by), self._service
        tasks = service.tasks.by_id
        if not service.health.restored:
            raise HTTPException(503, "the state is being restored: try again", {"Retry-After": "1"})
        if not tasks:
            raise HTTPException(421, "this worker holds no partition: ask another")
        try:
            if action.name == "replay" and service.check_position is None:
                raise StreamfitError(_READS_ONCE)
            planner = Planner(_saved(tasks), service.tasks.lock, True, self._check_position)
            commands = planner.plan(action)
            answers = {name: tasks[name].commands.submit(c) for name, c in commands.items()}
            if wait(answers.values(), _PATIENCE_SECONDS).not_done:
                raise HTTPException(503, f"the action is not committed yet, {_UNKNOWN}")
            done = listing.described({name: answer.result() for name, answer in answers.items()})
        except UnknownKeyError as error:
            if service.tasks.shares_keys:
                why = f"this worker has no model for key {action.key!r}: ask another"
                raise HTTPException(421, why) from None
            raise HTTPException(404, str(error)) from None
        except StreamfitError as error:
            raise HTTPException(409, str(error)) from None
        except LostError as error:
            raise HTTPException(503, f"{error}, {_UNKNOWN}") from None
        service.tasks.actions[action.name] += 1
        return {"actions": done, "other_workers": service.tasks.shares_keys}

    def _check_position(self, position: Position) -> None:
        if self._service.check_position is None:
            raise StreamfitError(_READS_ONCE)
        self._service.check_position(position)


def _saved(tasks: Mapping[TaskId, Task]) -> dict[TaskId, Saved]:
    return {name: Saved(task.state, task.store) for name, task in tasks.items() if task.store}


def _read(body: bytes, by: str) -> Action:
    try:
        asked = msgspec.json.decode(body, type=_Request)
        to = None if asked.to is None else point_in_time(asked.to)
        return Action(asked.action, by, asked.key, to, asked.rewind)
    except (msgspec.DecodeError, UnicodeError) as error:
        example = '{"action": "pause", "key": "m3"}'
        raise HTTPException(400, f"bad body ({error}): send one like {example}") from None
    except StreamfitError as error:
        raise HTTPException(400, str(error)) from None
