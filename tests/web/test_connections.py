"""Many, idle and slow clients, and slow answers, beside the health checks."""

import contextlib
import json
import resource
import selectors
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from streamfit.model.models import Models
from streamfit.state import folder
from streamfit.web import connections, routes
from tests.support.commands import ANY_PORT, Service, sales
from tests.support.kafka_topics import WAIT, wait_until
from tests.support.web import FedService

HOUSE = {"x": {"size": 6, "rooms": 4}}
IDLE = {
    "silent": b"",
    "half a header": b"GET /healthz HTTP/1.1\r\nHo",
    "half a body": b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{",
    "answered": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "not reading": b"GET /plotly.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3,
}


@pytest.fixture
def connect():
    """Opens a connection to a test's own server, sends some bytes, and leaves it open."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    with contextlib.ExitStack() as stack:

        def opened(url, data=b""):
            address = "127.0.0.1", urlsplit(str(url)).port
            client = stack.enter_context(socket.create_connection(address, WAIT))
            client.sendall(data)
            return client

        yield opened
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def is_closed(client):
    """Whether the server has closed its end. This reads nothing."""
    established = 1
    return client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != established


def test_more_idle_connections_than_files_stop_no_checkpoint_and_no_health_check(connect, tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    command = "replay", "-", "--state", tmp_path, "--checkpoint-every=0", ANY_PORT
    with Service(*command, stdin=subprocess.PIPE, preexec_fn=few_files) as service:
        url, kinds = service.url, [*IDLE.values()][:4]
        clients = [connect(url, kinds[i % 4]) for i in range(1100)]
        assert service.get("/healthz").text == "ok\n"
        service.process.stdin.write("".join(f"{json.dumps(e)}\n" for e in sales(100)).encode())
        service.process.stdin.flush()
        service.wait_for(lambda: (tmp_path / "checkpoint").exists())
        service.wait_for(lambda: folder.load(tmp_path).metadata.outcomes.get("learned") == 100)
        assert "streamfit_checkpoint_failures_total 0" in service.get("/metrics").text
        assert sum(not is_closed(client) for client in clients) <= 256
        result = service.stop()
    assert result.code == 0 and result.stderr.count("cap of 256") == 1
    assert "Traceback" not in result.stderr and len(result.stderr.splitlines()) < 10


@pytest.mark.parametrize("kind", IDLE)
def test_a_client_that_keeps_the_server_waiting_is_timed_out(connect, monkeypatch, caplog, kind):
    monkeypatch.setattr(connections, "TIMEOUT_SECONDS", 0.2)
    with FedService().serving() as http:
        client = connect(http.base_url, IDLE[kind])

        def is_refused():
            # The end of a connection waits behind what was not read, but a reset does not.
            with contextlib.suppress(OSError):
                client.send(b"x" if kind == "not reading" else b"")
            return is_closed(client)

        wait_until(is_refused)
    assert caplog.messages == []


def test_the_connection_that_was_idle_longest_makes_room(connect, monkeypatch):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 4)
    with FedService().serving() as http:
        clients = [connect(http.base_url) for _ in range(5)]
        assert http.get("/healthz").is_success
        wait_until(lambda: [*map(is_closed, clients)] == [True, True, False, False, False])


@pytest.mark.parametrize("route", ["POST /predict", "GET /api/models"])
def test_requests_that_wait_for_the_lock_keep_their_turn_and_block_no_health_check(
    connect, monkeypatch, route
):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 16)
    service, body = FedService().learn(100), json.dumps(HOUSE)
    # It is sent in one piece, since a request whose body is still to come counts as idle.
    request = f"{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with service.serving() as http, selectors.DefaultSelector() as answered:
        assert http.request(*route.split(), json=HOUSE).is_success
        with service.tasks.lock:
            clients = [connect(http.base_url, request.encode()) for _ in range(14)]
            for client in clients:
                answered.register(client, selectors.EVENT_READ)
            wait_until(lambda: len(answered.select(0)) == 2)
            assert http.get("/healthz").is_success and http.get("/readyz").is_success
        statuses = sorted(int(client.recv(12).split()[1]) for client in clients)
    assert statuses == [200] * 12 + [503] * 2


def test_a_slow_page_of_models_lets_the_loop_take_its_turns(monkeypatch):
    service = FedService(keyed=True).learn(300, keys=["a", "b", "c"])
    summary, began, deleted = Models.summary, threading.Event(), threading.Event()

    def slow_summary(models, key, final=True):
        began.set()
        wait_until(lambda: deleted.is_set() or service.tasks.lock._next.locked())
        return summary(models, key, final)

    monkeypatch.setattr(Models, "summary", slow_summary)
    monkeypatch.setattr(routes, "_QUICK_SECONDS", 0)
    with service.serving() as http, ThreadPoolExecutor() as pool:
        page = pool.submit(http.get, "/api/models")
        assert began.wait(WAIT) and http.get("/healthz").is_success
        with service.tasks.lock:
            service.state.delete_models(["b"])
            deleted.set()
        assert [model["key"] for model in page.result().json()["models"]] == ["a", "c"]
