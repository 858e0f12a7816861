import asyncio
import json

from streamfit.web.coalescing import Coalescer


def answers(bodies):
    """The answer or error of each body when all come at once, and the calls that it took."""
    calls = []

    def predict(body):
        calls.append(body)
        content = json.loads(body)
        return [e["n"] for e in content] if isinstance(content, list) else content["n"]

    async def ask():
        coalescer = Coalescer(predict)
        return await asyncio.gather(*map(coalescer.answer, bodies), return_exceptions=True)

    return [type(a) if isinstance(a, Exception) else a for a in asyncio.run(ask())], len(calls)


def test_single_events_share_one_call():
    assert answers([b'{"n": %d}' % n for n in range(20)]) == (list(range(20)), 1)


def test_a_bad_event_fails_alone():
    assert answers([b'{"n": 0}', b"{}", b'{"n": 2}', b'{"n": 3}'])[0] == [0, KeyError, 2, 3]


def test_bodies_that_would_be_json_only_together_are_refused():
    bodies = [b'{"n": [1', b"2]}", b'{"n": 3}, {"n": 4}', b'{"n": 5}']
    assert answers(bodies)[0] == [json.JSONDecodeError] * 3 + [5]
