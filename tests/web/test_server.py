import socket

import httpx
import pytest

from streamfit.config.web import WebOptions
from streamfit.errors import StreamfitError
from tests.support.web import FedService

GUARDED = ["/", "/plotly.js", "/metrics", "/api/models", "/api/view", "/openapi.json"]


def refusal(**options):
    with pytest.raises(StreamfitError) as raised, FedService().serving(**options):
        pass
    return str(raised.value)


def test_readiness_says_why_not_and_health_follows_the_loop():
    service = FedService()
    with service.serving() as http:
        assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 200)
        service.health.problem = "the broker does not answer"
        answer = http.get("/readyz")
        assert (answer.status_code, answer.text) == (503, "the broker does not answer\n")
        assert http.get("/healthz").status_code == 200
        service.health.heartbeat -= 3600
        assert http.get("/healthz").status_code == 503


def test_health_answers_while_the_loop_holds_the_lock():
    service = FedService()
    with service.serving() as http, service.tasks.lock:
        assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 200)


def test_unknown_paths_and_methods_are_refused():
    with FedService().serving() as http:
        assert http.get("/nothing").status_code == 404
        assert http.get("/predict").status_code == 405


def test_the_port_is_free_again_afterwards():
    with FedService().serving() as http:
        http.get("/healthz")
    with FedService().serving(listen=f"127.0.0.1:{http.base_url.port}") as again:
        assert again.get("/healthz").text == "ok\n"


def test_a_port_in_use_names_the_cure():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = refusal(listen=f"127.0.0.1:{taken.getsockname()[1]}")
    assert "the port is in use" in message
    assert "--listen" in message


@pytest.mark.parametrize("listen", ["8000", ":8000", "localhost", "::1:80", "localhost:70000"])
def test_a_bad_address_shows_a_good_one(listen):
    with pytest.raises(StreamfitError, match="is not HOST:PORT"):
        WebOptions(listen=listen)


def test_listening_beyond_loopback_takes_an_option():
    assert "--allow-remote" in refusal(listen="0.0.0.0:0")


@pytest.mark.parametrize(
    ("host", "allow_remote", "status"),
    [
        ("localhost:8000", False, 200),
        ("[::1]:8000", False, 200),
        ("shop.example:8000", False, 403),
        ("127.0.0.1.shop.example", False, 403),
        ("shop.example:8000", True, 200),
    ],
)
def test_a_loopback_server_answers_only_to_loopback_names(host, allow_remote, status):
    with FedService().serving(allow_remote=allow_remote) as http:
        assert http.get("/api/models", headers={"Host": host}).status_code == status


def test_a_token_guards_all_but_the_health_routes(monkeypatch):
    monkeypatch.setenv("STREAMFIT_TOKEN", "s3:cret")
    with FedService().serving() as http:
        assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        assert http.post("/predict", json={}).status_code == 401
        for wrong in (
            b"Bearer",
            b"Bearer s3",
            b"s3:cret",
            b"Basic !!!",
            b"Basic \xe9",
            b"Bearer \xe9",
        ):
            assert http.get("/metrics", headers={"Authorization": wrong}).status_code == 401
        for path in GUARDED:
            assert http.get(path).status_code == 401
            answer = http.get(path, headers={"Authorization": "Bearer s3:cret"})
            assert answer.status_code == 200
            assert "s3:cret" not in answer.text
        assert http.get("/", auth=httpx.BasicAuth("anyone", "s3:cret")).status_code == 200


def test_a_token_comes_from_a_file(tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    with FedService().serving(token_file=str(tmp_path / "token")) as http:
        assert http.get("/metrics").status_code == 401
        assert http.get("/metrics", headers={"Authorization": "bearer s3cret"}).status_code == 200


def test_a_token_that_failed_to_load_opens_nothing(tmp_path, monkeypatch):
    assert "cannot read --token-file" in refusal(token_file=str(tmp_path / "absent"))
    monkeypatch.setenv("STREAMFIT_TOKEN", "")
    assert "STREAMFIT_TOKEN must hold one token" in refusal()
