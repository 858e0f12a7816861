"""Answering the single events that arrive together as one list.

A call of `predict` costs about as much as thirty more events in it. No timer is set for this: the
list is answered as soon as the event loop has no more requests to add to it.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import msgspec

_LARGEST_BODY = 16 << 10
_LONGEST_LIST = 128
_QUIET_TURNS = 2
"""The turns of the event loop that a request takes from its socket to here."""
_check_json = msgspec.json.Decoder(msgspec.Raw).decode

Request = tuple[bytes, "asyncio.Future[Any]"]


class Coalescer:
    """`predict` takes a body, and gives its answer or raises `HTTPException`."""

    def __init__(self, predict: Callable[[bytes], Any]) -> None:
        self._predict = predict
        self._waiting: list[Request] = []

    async def answer(self, body: bytes) -> Any:
        if not _is_one_event(body):
            return self._predict(body)
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._gather, loop, 1, _QUIET_TURNS)
        self._waiting.append((body, answer := loop.create_future()))
        return await answer

    def _gather(self, loop: asyncio.AbstractEventLoop, before: int, turns: int) -> None:
        waiting = self._waiting
        turns = _QUIET_TURNS if len(waiting) > before else turns - 1
        if turns and len(waiting) < _LONGEST_LIST:
            loop.call_soon(self._gather, loop, len(waiting), turns)
        else:
            self._waiting = []
            self._answer([request for request in waiting if not request[1].cancelled()])

    def _answer(self, requests: list[Request]) -> None:
        if len(requests) == 1:
            [(body, future)] = requests
            try:
                future.set_result(self._predict(body))
            except Exception as error:
                future.set_exception(error)
        elif requests:
            answers = []
            # A list fails whole. Halving it finds the events at fault, which get their own errors.
            with contextlib.suppress(Exception):
                answers = self._predict(b"[%b]" % b",".join(body for body, _ in requests))
            if len(answers) == len(requests):
                for (_, future), answer in zip(requests, answers, strict=True):
                    future.set_result(answer)
            else:
                self._answer(requests[: len(requests) // 2])
                self._answer(requests[len(requests) // 2 :])


def _is_one_event(body: bytes) -> bool:
    """Anything but one whole object could change its neighbours in a list."""
    try:
        return len(body) <= _LARGEST_BODY and body[:1] == b"{" and bool(_check_json(body))
    except (ValueError, RecursionError):
        return False
