"""`streamfit serve`, beside the process that learns."""

import contextlib
import os
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamfit.cli.session import decoder_for
from streamfit.runtime.replica import Replica
from streamfit.state import folder
from streamfit.state.following import Commit
from tests.support.commands import ANY_PORT, sales, streamfit, write_lines
from tests.support.groups import Group, readings
from tests.support.kafka_topics import WAIT
from tests.support.serving import Server, predict
from tests.support.web import Scrape, client

MACHINES = [{"@key": f"m{n}", "x": {"a": n / 7, "b": -0.3}, "y": 2} for n in range(8)]
HOUSE = {"x": {"size": 105, "rooms": 4}, "shop": "a"}


def train(tmp_path, state, count, *options, seed=0):
    events = [event | {"shop": "ab"[n % 2]} for n, event in enumerate(sales(count, seed))]
    path = write_lines(tmp_path / f"{seed}.jsonl", events)
    assert streamfit("replay", path, "--key=shop", "--state", state, *options).code == 0


def test_a_group_is_served_with_the_learners_own_bits_for_any_key(broker):
    with Group(broker, 3, "--checkpoint-every=0.2") as group:
        group.send(400)
        worker = group.start()
        worker.wait_for(lambda: group.committed() == 400)
        with Server(group.name, *broker.arguments) as server:
            for total in 400, 900:
                group.send(total - group.sent)
                server.wait_for(lambda total=total: server.events(MACHINES) == total)
                for body in MACHINES, MACHINES[5]:
                    assert server.predict(body).content == predict(worker, body).content
            assert server.predict(MACHINES[0] | {"@key": "new"}).status_code == 404

            broker.add_partitions(group.topic, 4)
            broker.fill(
                group.topic, [r._replace(key=b"new", partition=3) for r in readings(9, 1, 1)]
            )
            server.wait_for(lambda: server.events([MACHINES[0] | {"@key": "new"}]) == 9)

            assert worker.stop().code == 0
            broker.delete_topic(group.state_topic)
            with client(server.url) as http:
                server.wait_for(lambda: Scrape(http).value("state_following") == 0)
            assert server.events(MACHINES) == 900 and server.get("/readyz").is_success
            assert server.stop().code == 0


def test_a_folder_is_followed_through_all_that_can_happen_to_it(tmp_path):
    state, other = tmp_path / "state", tmp_path / "other"
    state.mkdir()
    with Server(state) as server, client(server.url) as http:
        assert server.predict(HOUSE).status_code == http.get("/readyz").status_code == 503
        train(tmp_path, state, 200)
        server.wait_for(lambda: server.events([HOUSE]) == 100)

        first = (state / "checkpoint").read_bytes()
        os.utime(state / "checkpoint", (0, time.time() - 3600))
        server.wait_for(lambda: 3600 <= Scrape(http).value("state_age_seconds") < 4000)
        assert 3600 <= float(server.predict(HOUSE).headers["Streamfit-State-Age"]) < 4000

        saved = folder.load(state)
        saved.delete_models(["a"])
        folder.save(state, saved)
        server.wait_for(lambda: server.predict(HOUSE).status_code == 404)

        train(tmp_path, other, 60, "-x", "size", "--derive=area=size*rooms", seed=1)
        (other / "checkpoint").replace(state / "checkpoint")
        server.wait_for(lambda: server.events([HOUSE]) == 30)

        (state / "checkpoint").write_bytes(first[:-100])
        server.wait_for(lambda: Scrape(http).value("state_following") == 0)
        assert server.events([HOUSE]) == 30 and "damaged" in server.log

        (state / "checkpoint").write_bytes(first)
        server.wait_for(lambda: server.events([HOUSE]) == 100)
        assert server.stop().code == 0
    assert (state / "checkpoint").read_bytes() == first


def test_lags_terms_paths_and_contributions_are_the_learners_too(broker):
    forecasting = "--time=t", "--lag=y:1h", "--horizon=3h", "--fill=mean", "--checkpoint-every=0.2"
    with Group(broker, 2, *forecasting, "--season=day", "--curve=a") as group:
        hours = enumerate(readings(400, 2, 2))
        timed = (r._replace(value=r.value | {"t": 1_700_000_000 + n // 2 * 3600}) for n, r in hours)
        broker.fill(group.topic, timed)
        worker = group.start()
        worker.wait_for(lambda: group.committed() == 400)
        with Server(group.name, *broker.arguments) as server:
            server.wait_for(lambda: server.get("/readyz").is_success)
            for query, count in ("", 1), ("?path=true", 3):
                ours, theirs = (predict(each, MACHINES[1], query) for each in (server, worker))
                assert ours.content == theirs.content and ours.text.count("prediction") == count
            both = MACHINES[1::-1]
            ours, theirs = (predict(each, both, "?contributions") for each in (server, worker))
            assert ours.content == theirs.content
            assert ours.json() == [predict(server, one, "?contributions").json() for one in both]


def test_requests_that_come_together_get_their_own_answers_and_errors(tmp_path):
    train(tmp_path, tmp_path / "state", 200)
    good = [b'{"shop": "a", "x": {"size": %d, "rooms": 3}}' % size for size in range(40)]
    bad = [b"", b"{", b"{}", good[0] + b"," + good[1], good[0].replace(b'"a"', b'"z"')]
    bodies = [*good, *bad, b"[%b]" % good[0], b" " * (2 << 20)] * 2
    token = {"Authorization": "Bearer s3cret"}
    with (
        Server(tmp_path / "state", env=os.environ | {"STREAMFIT_TOKEN": "s3cret"}) as server,
        client(server.url) as http,
        ThreadPoolExecutor(16) as pool,
    ):

        def ask(body):
            answer = http.post("/predict", content=body, headers=token)
            return answer.status_code, answer.content

        server.wait_for(lambda: http.get("/readyz").is_success)
        alone = list(map(ask, bodies))
        assert [status for status, _ in alone[39:47]] == [200, 400, 400, 422, 400, 404, 200, 413]
        assert list(pool.map(ask, bodies)) == alone
        assert server.predict(HOUSE).status_code == 401
        with socket.create_connection(("127.0.0.1", http.base_url.port)) as endless:
            endless.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * 70_000)
            assert endless.recv(12) == b"HTTP/1.1 400"
        assert http.get("/predict", headers=token).status_code == 405
        assert http.post("/predict", headers=token | {"Host": "example.org"}).status_code == 403


def test_idle_connections_make_room_and_closed_ones_take_none(tmp_path):
    def allow_32_connections():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    def is_answered(connection):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return connection.recv(1000).startswith(b"HTTP/1.1 200")

    with (
        Server(tmp_path, preexec_fn=allow_32_connections) as server,
        contextlib.ExitStack() as held,
    ):
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        oldest = held.enter_context(socket.create_connection(address, WAIT))
        for _ in range(200):
            with socket.create_connection(address, WAIT) as passing:
                assert is_answered(passing)
        assert is_answered(oldest)
        for _ in range(200):
            assert is_answered(held.enter_context(socket.create_connection(address, WAIT)))
        assert oldest.recv(1) == b""


@pytest.mark.parametrize("content", [None, b"not a checkpoint"])
def test_a_state_that_cannot_be_read_at_the_start_is_an_error(tmp_path, content):
    if content:
        (tmp_path / "state").write_bytes(content)
    error = streamfit("serve", tmp_path / "state", ANY_PORT).error
    assert ("damaged" if content else "there is no state") in error


def test_a_changed_formula_shows_once_all_partitions_have_it(tmp_path):
    def commit(formula):
        state, rows = tmp_path / formula, write_lines(tmp_path / "rows.jsonl", sales(50))
        assert streamfit("replay", rows, "--state", state, "--derive", formula, "-xs").code == 0
        return Commit(folder.load(state), 1.0)

    old, new, replica = commit("s=size"), commit("s=rooms"), Replica("group", decoder_for)
    for first, second, shown in (old, old, old), (new, old, old), (new, new, new):
        replica._show({0: first, 1: second})
        assert [task.state for task in replica.service.tasks] == [shown.state] * 2
