"""What the live page says of a service's health."""

import json
import subprocess

import numpy as np

from streamfit.model.alarms import Alarm, Move
from tests.support.commands import ANY_PORT, Service, sales
from tests.support.web import FedService

MOVED = (Move("size", 1.5, 2.0),)


def renamed(events, in_ten):
    """The events, with another name for `size` in this many of each ten."""
    for number, event in enumerate(events):
        if number % 10 < in_ten:
            event["x"]["sqft"] = event["x"].pop("size")
    return events


def test_the_page_follows_a_model_from_its_first_event_to_a_lost_server(page):
    service = FedService()
    with service.serving() as http:
        page.open(http.base_url, "Waiting for the first event")
        service.learn(1)
        page.shows("#verdict", "Too early")
        service.drift()
        page.comes_to_show("#verdict", "Drift: size rose from 1.5")
        assert page.texts(".theta.bad h3") == ["size"]
        page.agrees_with(service.model())
        service.health.problem = "the broker does not answer"
        page.comes_to_show("#verdict", "Not readyThe broker does not answer")
        assert page.conditions()[1].startswith("Drift")
        loaded = page.run("return performance.getEntriesByType('resource').map((r) => r.name)")
        assert all(address.startswith(str(http.base_url)) for address in loaded)
    page.comes_to_show("#verdict", "Stale: streamfit does not answer")
    assert page.texts(".stale .theta h3") == ["size", "rooms", "(intercept)"]


def test_rejects_are_told_with_their_present_share_until_they_are_cured(page):
    service = FedService().send(sales(20_000)).let_rejects_pass()
    with service.serving() as http:
        service.send(renamed(sales(1000), 9))
        page.open(http.base_url, "Events are being rejected: 90% just now")
        assert "'size'" in page.text("#verdict") and "ignored: 'sqft'" in page.text("#verdict")
        assert ['"sqft"' in sample for sample in page.texts("#rejects code")] == [True] * 3
        assert page.tile("Rejected lately") == ["90%", "900 in all", "bad"]

        service.let_rejects_pass().send(renamed(sales(990), 10) + sales(10))
        page.comes_to_show("#verdict", "rejected: 99% just now")
        assert page.run("return [0.0532, 0.9999].map(percent)") == ["5.3%", "99.9%"]
        service.let_rejects_pass().send(sales(1000))
        page.comes_to_show("#verdict", "Healthy")
        total = service.summary()["events"]["rejected"]
        assert page.tile("Rejected lately") == ["0.0%", f"{total:,} in all", None]
        assert page.text("#rejects summary small") == f"{total:,} missing feature"

        # A stream of only bad events is no silence.
        service.let_pass(70).let_rejects_pass().send([b"{"] * 25)
        page.comes_to_show("#rejects h2 small", "25 malformed")
        assert page.conditions() == ["Events are being rejected: 100% just now"]
        assert page.tile("Rejected lately")[0] == "100%"
        service.let_pass(600)
        page.comes_to_show("#verdict", "No event for 10 min")
        assert page.conditions()[0] == "100% of the last events were rejected"


def test_a_restart_keeps_the_curves_and_the_alarm_and_is_marked(page):
    before = FedService().drift().learn(3000, {"size": 2.0, "rooms": 8.0})
    earlier = before.history.past(before.state, None)[1][1, 0, :-1].tolist()
    service = before.let_pass(100).restarted().learn(500, {"size": 2.0, "rooms": 8.0})
    assert not service.model()["alarm_active"]
    with service.serving() as http:
        page.open(f"{http.base_url}", "Drift: size rose")
        page.click("#axes button", "By event")
        page.wait(lambda: page.traces(".theta")["restarts"]["x"] == [10_500])
        traces = page.traces(".theta")
        assert len(earlier) > 40 and traces["SGD"]["y"][: len(earlier)] == earlier
        assert traces["alarms"]["x"] == [alarm["event"] for alarm in service.model()["alarms"]]
        page.agrees_with(service.model())
        service.let_pass(21)
        page.comes_to_show("#verdict", "Healthy")


def test_a_silence_keeps_its_true_length_and_is_told_beside_an_alarm(page):
    service = FedService().drift().let_pass(3 * 3600).restarted()
    assert service.model()["alarm_active"] == ["coefficients"]
    with service.serving() as http:
        page.open(http.base_url, "No event for 3 h")
        assert [words.split()[0] for words in page.conditions()] == ["Drift:", "No"]
        page.agrees_with(service.model())


def test_an_alarm_spans_from_when_it_began_to_when_it_was_noticed(page):
    start = 1_700_000_000_000
    service = FedService().learn(3000, time=start + 1000 * np.arange(3000))
    service.raise_alarm(Alarm(900, start + 899_000, "noise", MOVED)).let_pass(121).learn(0)
    service.raise_alarm(Alarm(2801, start + 2_800_000, "coefficients", MOVED, 1001, start + 10**6))
    with service.serving() as http:
        told = "since about 15 Nov 2023 at 07:30:00, noticed on 15 Nov 2023 at 08:00:00"
        page.open(http.base_url, f"Drift: size rose from 1.5 to 2.0, {told}")
        assert "to 2.0 on 15 Nov 2023 at 07:28:19" in page.texts("#alarm-list li")[1]
        span = page.plot("#cost", "layout.shapes[0]")
        assert [span[end][:19] for end in ("x0", "x1")] == [
            "2023-11-15T07:30:00",
            "2023-11-15T08:00:00",
        ]


def test_a_burst_is_told_as_bad_values_and_after_any_drift(page):
    service = FedService(keyed=True).learn(3000, keys=["a"])
    service.raise_alarm(Alarm(2900, None, "burst", (Move("y", 87.5, 0.0, "value"),), 2898), "a")
    with service.serving() as http:
        page.open(http.base_url, "Bad values in 1 of 1 modela: y read 0 where about 87.5 was")
        assert page.text("#alarm-list small") == "Burst of bad values · event 2,900 · active"
        service.raise_alarm(Alarm(2950, None, "coefficients", MOVED), "a")
        page.comes_to_show("#verdict", "size rose")
        assert [words.split()[0] for words in page.conditions()] == ["Drift", "Bad"]


def test_the_token_is_the_password_and_a_changed_one_asks_to_sign_in_again(page, monkeypatch):
    monkeypatch.setenv("STREAMFIT_TOKEN", "s3cret")
    service = FedService(keyed=True).learn(1500, keys=["a"])
    with service.serving() as http:
        page.open(http.base_url.copy_with(username="me", password="s3cret"), "Healthy")
        page.wait(lambda: page.text("#model-key") == "a")
        page.agrees_with(service.model("a"))
    monkeypatch.setenv("STREAMFIT_TOKEN", "another")
    with service.serving(listen=f"127.0.0.1:{http.base_url.port}"):
        page.comes_to_show("#verdict", "Sign in again")


def test_a_replay_that_ends_is_finished_and_shows_the_last_figures_of_its_key_only(page):
    events = (event | {"k": "ab"[i % 2], "t": i} for i, event in enumerate(sales(3000)))
    lines = [json.dumps(event).encode() + b"\n" for event in events]
    options = "--key=k", "--time=t", "--speed=5000", ANY_PORT, "--json"
    with Service("replay", "-", *options, stdin=subprocess.PIPE) as replay:
        replay.process.stdin.writelines(lines[:-10])
        replay.process.stdin.flush()
        page.open(f"{replay.url}/#key=a")
        page.shows("#model-figures", "1,495 events")
        page.poll()  # The charts are drawn, so the page asks in time even on a busy machine.
        replay.process.stdin.writelines(lines[-10:])
        replay.process.stdin.close()
        a, _ = replay.wait().summary["models"]
    page.poll()
    assert page.conditions() == ["Finished", "Healthy: no active alarm in 2 models"]
    assert not page.texts(".stale") and page.tile("Events learned")[0] == "3,000"
    page.run("location.hash = 'key=b'")
    page.shows("#model-figures", "The process has ended")
    assert not page.estimates()
    page.browser.back()
    page.shows("#model-figures", "1,500 events")
    page.agrees_with(a)
