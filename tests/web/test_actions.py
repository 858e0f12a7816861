"""Who may take an action over HTTP, and what a bad request is told."""

import os
import typing

import pytest

from streamfit.runtime.actions import Name
from streamfit.runtime.store import FolderStore
from streamfit.state import folder
from tests.support.commands import ANY_PORT, Service, sales, streamfit, write_lines
from tests.support.web import FedService, client

TOKEN = "s3cret"
BEARER, BASIC = {"Authorization": f"Bearer {TOKEN}"}, ("anyone", TOKEN)
PAUSE = '{"action": "pause", "key": "a"}'


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A process that has two models and waits for input, with a client of its server."""
    path = tmp_path_factory.mktemp("actions")
    events = [event | {"store": "ab"[i % 2]} for i, event in enumerate(sales(100))]
    streamfit("replay", write_lines(path / "sales", events), "--key=store", "--state", path)
    command, env = ("replay", "-", "--state", path, ANY_PORT), {"STREAMFIT_TOKEN": TOKEN}
    with Service(*command, stdin=-1, env=os.environ | env) as service, client(service.url) as http:
        service.wait_for(lambda: http.get("/readyz").is_success)
        http.state = path
        yield http


def paused(http):
    return folder.load(http.state).metadata.repairs.paused.exceptions


@pytest.mark.parametrize(
    ("headers", "auth", "status"),
    [
        ({"Content-Type": "application/json"}, None, 401),
        ({"Authorization": "Bearer wrong"}, None, 401),
        ({"Content-Type": "text/plain"}, BASIC, 415),
        ({"Content-Type": "text/plain; application/json"}, BASIC, 415),
        ({}, BASIC, 415),
        ({"Content-Type": "application/json", "Sec-Fetch-Site": "cross-site"}, BASIC, 403),
        ({"Content-Type": "application/json", "Sec-Fetch-Site": "same-site"}, BASIC, 403),
        ({"Content-Type": "application/json", "Origin": "http://127.0.0.1:1"}, BASIC, 403),
        ({"Content-Type": "application/json", "Origin": "null"}, BASIC, 403),
    ],
)
def test_neither_a_stranger_nor_another_page_can_take_an_action(running, headers, auth, status):
    answer = running.post("/api/actions", content=PAUSE, headers=headers, auth=auth)
    assert answer.status_code == status and not paused(running)


def test_no_other_origin_is_given_leave_to_send_json(running):
    asking = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
    answer = running.options("/api/actions", headers=asking, auth=BASIC)
    assert not any(name.startswith("access-control") for name in answer.headers)


def test_the_dashboard_and_curl_can_and_the_answer_follows_the_commit(running):
    page = {"Content-Type": "application/json", "Origin": str(running.base_url).rstrip("/")}
    answer = running.post("/api/actions", content=PAUSE, headers=page, auth=BASIC)
    assert answer.json()["actions"][0]["by"] == "HTTP from 127.0.0.1" and paused(running) == {"a"}
    resume = PAUSE.replace("pause", "resume")
    assert running.post("/api/actions", content=resume, headers=BEARER).is_success
    listed = running.get("/api/actions?key=a", headers=BEARER).json()
    assert [action["action"] for action in listed["actions"]] == ["resume", "pause"]
    assert listed["allowed"] and not listed["can_rewind"] and not paused(running)


@pytest.mark.parametrize(
    ("query", "body", "status", "words"),
    [
        ("", "", 400, "send one like"),
        ("", '{"action": "explode"}', 400, "explode"),
        ("", '{"action": "drop", "keys": ["a"]}', 400, "keys"),
        ("", '{"action": "drop", "key": 7}', 400, "key"),
        ("?key=a", '{"action": "drop"}', 400, "JSON body"),
        ("", '{"action": "drop", "rewind": true}', 400, "only a rollback"),
        ("", '{"action": "rollback", "to": "soon"}', 400, "write it as"),
        ("", '{"action": "drop", "key": "x"}', 404, "no model for key 'x'"),
        ("", '{"action": "rollback", "to": "3d"}', 409, "the oldest snapshot"),
        ("", '{"action": "rollback", "rewind": true}', 409, "reads its input once"),
        ("", '{"action": "replay"}', 409, "reads its input once"),
        ("", " " * 70_000, 413, "over"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_changes_nothing(running, query, body, status, words):
    before = (running.state / "checkpoint").read_bytes()
    answer = running.post(f"/api/actions{query}", content=body, headers=BEARER)
    assert answer.status_code == status and words in answer.json()["error"]
    assert (running.state / "checkpoint").read_bytes() == before


def test_without_a_token_there_are_no_actions_even_on_loopback(tmp_path):
    service = FedService(keyed=True).learn(10, keys=["a"])
    service.task.store = FolderStore(tmp_path, 1e9)
    with service.serving() as http:
        answer = http.post("/api/actions", json={"action": "drop"})
        assert answer.status_code == 403 and "STREAMFIT_TOKEN" in answer.json()["error"]
        assert http.get("/api/actions").json()["why_not"] == answer.json()["error"]
        body = http.get("/openapi.json").json()["paths"]["/api/actions"]["post"]["requestBody"]
    names = body["content"]["application/json"]["schema"]["properties"]["action"]["enum"]
    assert tuple(names) == typing.get_args(Name)
