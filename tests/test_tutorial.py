"""The commands of docs/tutorial.md run, and do what it says."""

import re
import shlex

import httpx
import pandas as pd
import pytest

from tests.support.commands import ANY_PORT, Service, streamfit
from tests.support.kafka_topics import WAIT, unused_name
from tests.support.shared import ROOT
from tests.test_manual import blocks

PAGE = "docs/tutorial.md"
HOURS = 20 * 7 * 24

pytestmark = pytest.mark.usefixtures("in_a_folder")


def commands(*start):
    lines = "".join(blocks(PAGE, "sh")).replace("\\\n", "").splitlines()
    return [words[1:] for words in map(shlex.split, lines) if tuple(words[: len(start)]) == start]


def printed(name):
    [command] = commands("streamfit", name)
    done = streamfit(*command)
    assert done.code == 0, done.stderr
    return done.stdout


def rmse_by_try(table):
    return {name: float(rmse) for name, rmse in re.findall(r"(?m)^  (\S.*?)  +([\d.]+) ", table)}


def test_the_comparison_prints_about_what_the_page_shows():
    [shown], [setting] = blocks(PAGE, "text"), blocks(PAGE, "toml")
    found = rmse_by_try(printed("compare"))
    assert list(found) == list(rmse_by_try(shown))
    assert found == pytest.approx(rmse_by_try(shown), rel=0.05)
    assert setting in (ROOT / "examples/tries/berlin.toml").read_text()


def test_the_model_shows_that_lunch_is_later_on_days_off():
    term = "cross(season(day),(day off))"
    assert re.findall(r"(?m)^  (.+?), \d", printed("replay"))[0] == term
    assert len(pd.read_csv("forecasts.csv")) == HOURS
    printed("inspect")
    cells = pd.read_csv("terms.csv").query("term == @term")
    effects = cells.pivot(index="at", columns="at_2", values="sgd")
    on_days_off = effects.yes - effects.no
    assert on_days_off["12:00"] < -20 and on_days_off["15:00"] > 10


def test_a_service_on_the_topic_forecasts_tomorrow(broker, tmp_path):
    def here(name):
        [command] = commands("streamfit", name)
        command[command.index("--topic") + 1] = topic
        places = {"127.0.0.1:9092": broker.address, "live": tmp_path / "live"}
        return [places.get(word, word) for word in command]

    topic = unused_name()
    assert streamfit(*here("produce")).code == 0
    with Service(*here("run"), ANY_PORT, "--predictions", tmp_path / "live.csv") as service:
        service.wait_for(lambda: service.events() == HOURS - 24)
        lunch, path = (
            httpx.post(service.url + url.partition("8000")[2], content=body, timeout=WAIT).json()
            for url, _, body in commands("curl")
        )
        assert service.stop().code == 0
    printed("replay")
    assert (tmp_path / "live.csv").read_text() == (tmp_path / "forecasts.csv").read_text()

    rows = pd.read_csv("examples/demand.csv")
    recent = rows.orders[rows.time.str.contains("06-(?:1[7-9]|2[01])T10")]
    assert lunch["lower"] < recent.mean() < lunch["upper"]
    assert len(path) == 24 and path[10] == lunch
    assert path[2]["prediction"] < 0.2 * lunch["prediction"]
