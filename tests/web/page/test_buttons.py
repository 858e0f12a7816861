"""Pause, reset and rollback from the page, on a real process with a state."""

import os
import subprocess

from tests.support.commands import ANY_PORT, Service, sales, streamfit, write_lines
from tests.support.web import client


def test_each_action_is_confirmed_and_changes_only_the_key_that_is_shown(page, tmp_path):
    events = [event | {"store": "ab"[i % 2]} for i, event in enumerate(sales(2400))]
    state = "--key=store", "--state", tmp_path / "state"
    a, b = streamfit("replay", write_lines(tmp_path / "s", events), *state, "--json").summary[
        "models"
    ]
    settings = {"stdin": subprocess.PIPE, "env": os.environ | {"STREAMFIT_TOKEN": "s3cret"}}

    def model(key):
        return http.get("/api/models", params={"key": key}).json()["models"][0]

    def take(action, answer="#proceed"):
        page.shows("#actions", action)
        page.click("#actions button", action)
        assert page.text("#confirm h2") == f"{action} the model of a?"
        page.wait(page.find(answer).is_enabled)
        assert "2,400 events" not in page.text("#snapshot"), "those of both keys"
        page.find(answer).click()
        page.wait(lambda: not page.texts("#confirm"))

    with Service("replay", "-", *state, ANY_PORT, **settings) as replay, client(replay.url) as http:
        http.auth = "me", "s3cret"
        replay.wait_for(lambda: http.get("/readyz").is_success)
        page.open(http.base_url.copy_with(username="me", password="s3cret", fragment="key=a"))
        take("Reset", "#cancel")
        take("Pause")
        page.shows("#verdict", "Paused in 1 of 2 models")
        assert (model("a")["paused"], model("a")["events"]) == (True, 1200)
        take("Resume")
        take("Reset")
        page.wait(lambda: page.text("#model-figures").startswith("0 events"))
        take("Roll back")
        page.shows("#model-figures", "1,200 events")
        page.agrees_with(a)
        assert [line.split()[0] for line in page.texts("#repairs li")] == [
            *("Roll", "Reset", "Resume", "Pause")
        ]
        assert (model("a")["sgd"], model("b")["sgd"]) == (a["sgd"], b["sgd"])
