"""One key with a model in two tasks, behind a real server."""

import pytest

from streamfit.model.models import Models
from streamfit.runtime.split_keys import Rank
from tests.support.web import FedService, Scrape

HOUSE = {"x": {"size": 5, "rooms": 5}, "size": 5, "rooms": 5}


@pytest.fixture
def service():
    """Task 0 has more of `a`, and task 1 more of `b`. They have as much of `c`."""
    first, second = FedService(keyed=True), FedService(keyed=True)
    for fed, counts in (first, (30, 1, 7, 0)), (second, (2, 40, 7, 9)):
        for key, count in zip("abcd", counts, strict=True):
            fed.learn(count, keys=key)
    first.tasks.replace({0: first.task, 1: second.task})
    return first


def events_of(models):
    return [(model["key"], model["events"]) for model in models]


def test_the_model_with_more_events_answers_everywhere(service):
    expected = [("a", 30), ("c", 7), ("b", 40), ("d", 9)]
    assert service.tasks.split_keys().keys == set("abc")
    assert events_of(service.summary()["models"]) == expected
    with service.serving() as http:
        answers = http.post("/predict", json=[HOUSE | {"k": key} for key, _ in expected]).json()
        assert [answer["model_events"] for answer in answers] == [30, 7, 40, 9]
        assert events_of(http.get("/api/models").json()["models"]) == expected
        assert events_of(http.get("/api/models?key=b").json()["models"]) == [("b", 40)]
        view = http.get("/api/view?key=b").json()
        assert (view["model"]["events"], view["table"]["total"]) == (40, 4)
        scrape = Scrape(http)
    assert [(s.labels["key"], s.value) for s in scrape.all("model_events")] == expected
    series = [(sample.name, *sorted(sample.labels.items())) for sample in scrape.samples]
    assert len(series) == len(set(series))


def test_the_answer_follows_the_counts(service):
    service.learn(40, keys="b")
    assert events_of(service.summary()["models"]) == [("a", 30), ("b", 41), ("c", 7), ("d", 9)]


def test_a_model_that_another_worker_outranks_does_not_answer(service):
    service.tasks.shares_keys = True
    service.tasks.ranks_elsewhere = {"a": Rank.of(2, 30), "d": Rank.of(2, 10)}
    assert service.tasks.split_keys().keys == set("abcd")
    with service.serving() as http:
        codes = [http.post("/predict", json=HOUSE | {"k": key}).status_code for key in "ad"]
        assert codes == [200, 421]
        assert Scrape(http).labels("key") == set("abc")


def test_a_prediction_follows_the_discounts_and_looks_at_no_other_model(service, monkeypatch):
    service.state.metadata.discounts = {"a": 29}
    monkeypatch.setattr(Models, "overview", None)
    with service.serving() as http:
        answers = http.post("/predict", json=[HOUSE | {"k": key} for key in "aca"]).json()
    assert [answer["model_events"] for answer in answers] == [2, 7, 2]
