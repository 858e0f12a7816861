import math
import re
from collections import Counter
from types import SimpleNamespace

import pytest

from streamfit.web import metrics
from tests.support.programs import output_of
from tests.support.shared import ROOT
from tests.support.web import HOSTILE, FedService, Scrape, unlike_the_demo

KEYS = [f"pump-{i}" for i in range(300)]


def scrape(service, **options):
    with service.serving(**options) as http:
        return Scrape(http)


def test_before_any_event_there_are_counters_and_no_figures():
    found = scrape(FedService())
    assert found.value("events_total", outcome="learned") == 0
    assert found.value("drift_alarms_total", kind="coefficients") == 0
    for name in ("theta", "level", "running_cost", "window_cost", "drift_gap_ratio"):
        assert not found.all(name)
    assert not found.all("last_checkpoint_timestamp_seconds")


def test_the_figures_are_those_of_the_summary():
    service = FedService().learn(3000)
    [model], found = service.summary()["models"], scrape(service)
    for estimator in ("sgd", "window"):
        fit = model[estimator]
        for feature, value in {"(intercept)": fit["intercept"], **fit["coefficients"]}.items():
            exported = found.value("theta", estimator=estimator, feature=feature)
            assert exported == pytest.approx(value)
    assert found.value("running_cost") == model["cost"]["running"]
    assert found.value("level") == model["sgd"]["level"]
    assert found.value("window_cost", estimator="window") == pytest.approx(model["window"]["cost"])
    assert found.value("drift_gap_ratio") == pytest.approx(model["gap"])
    assert not found.labels("key")


def test_a_yes_or_no_model_has_its_own_figures_and_names_its_loss():
    service = unlike_the_demo()
    found, model = scrape(service), service.model()
    for name in ("accuracy", "auc", "calibration_error"):
        assert found.value(name) == model["classification"][name] > 0
    assert found.value("loss_info", loss="logistic") == 1
    assert not scrape(FedService().learn(100)).all("accuracy")


def test_a_category_of_any_size_has_two_series_and_few_terms_are_exported(monkeypatch):
    monkeypatch.setattr(metrics, "_MOST_TABLES", 1)
    events = [{"a": i % 7, "user": f"u{i % 900}", "y": i % 900 * 37 % 101} for i in range(6000)]
    service = FedService(fields={"features": ("a",), "categorical": ("user",)}, curve=("a",))
    found, [first, *_] = scrape(service.send(events)), service.model()["terms"]
    assert (found.labels("term"), found.labels("feature")) == ({"user"}, {"(intercept)", "a"})
    assert found.value("term_importance") == first["importance"]
    assert found.value("term_cells") == 900


def test_the_conditions_are_those_of_the_banner():
    service = FedService(keyed=True).drift(keys=["a"]).drift(keys=["b"]).send([b"{"] * 2000)
    service.state.metadata.repairs.paused.put("b", True)
    service.health.problem = "the broker does not answer"
    with service.let_pass(90).serving() as http:
        found, banner = Scrape(http), http.get("/api/view").json()["conditions"]
    holding = {s.labels["name"]: s.value for s in found.all("condition") if s.value}
    assert holding == {"not_ready": 1, "rejecting": 1, "silent": 1, "drift": 2, "paused": 1}
    assert holding == {condition["name"]: condition["count"] for condition in banner}
    assert [sample.labels for sample in found.all("model_paused")] == [{"key": "b"}]


def test_a_singular_window_leaves_out_what_it_cannot_identify():
    events = [{"x": {"a": i % 7, "stuck": 3}, "y": 2 * (i % 7) + i % 2} for i in range(300)]
    found = scrape(FedService().send(events))
    assert not found.all("theta", estimator="window", feature="stuck")
    assert found.value("theta", estimator="window", feature="a") == pytest.approx(2, abs=0.1)
    assert all(math.isfinite(sample.value) for sample in found.samples)


def test_a_model_without_an_intercept_exports_none():
    assert scrape(FedService(intercept=False).learn(200)).labels("feature") == {"size", "rooms"}


def test_counters_start_afresh_in_a_new_process():
    service = FedService().learn(500)
    service.counters.outcomes = Counter()
    found = scrape(service)
    assert found.value("events_total", outcome="learned") == 0
    assert found.value("model_events") == 500


def test_a_key_that_has_moved_leaves_no_series():
    leaving = FedService(keyed=True).drift(keys=["gone"])
    service = FedService(keyed=True).learn(200, keys=["kept"])
    service.tasks.replace({0: service.task, 1: leaving.task})
    with service.serving() as http:
        assert Scrape(http).labels("key") == {"kept", "gone"}
        service.tasks.replace({0: service.task})
        after = Scrape(http)
    assert after.labels("key") == {"kept"}
    assert after.value("models_in_alarm", kind="coefficients") == 0


def test_series_are_capped_with_keys_in_alarm_first_and_totals_over_all():
    service = FedService(keyed=True).learn(3000, keys=KEYS).drift(keys=["youngest"])
    found = scrape(service, max_series=200)
    keys = found.labels("key")
    assert 150 < sum("key" in sample.labels for sample in found.samples) <= 200
    assert keys == {"youngest", *KEYS[: len(keys) - 1]}
    assert found.value("drift_alarm_active", key="youngest", kind="coefficients") == 1
    assert found.value("models") == 301
    assert found.value("models_not_exported") == 301 - len(keys)
    assert found.value("events_total", outcome="learned") == 10_500
    assert found.value("drift_alarms_total", kind="coefficients") == 1


def test_an_alarm_that_a_backlog_has_passed_is_still_active():
    service = FedService().drift().learn(10_000, {"size": 2.0, "rooms": 8.0})
    assert scrape(service).value("drift_alarm_active", kind="coefficients") == 1
    service.let_pass(121)
    assert scrape(service).value("drift_alarm_active", kind="coefficients") == 0


def test_hostile_names_stay_distinct_labels_that_promtool_accepts():
    keys = [HOSTILE, 'a"} 1\nstreamfit_fake 1', "\ud800", "\\ud800", "k" * 900, "k" * 901]
    found = scrape(FedService(keyed=True).learn(600, {HOSTILE: 1.0, "größe\n": 2.0}, keys))
    assert len(found.labels("key")) == len(keys)
    assert set(keys[:2]) < found.labels("key")
    assert found.labels("feature") == {"(intercept)", HOSTILE, "größe\n"}
    assert max(map(len, found.labels("key"))) < 250
    output_of("promtool", "check", "metrics", input=found.text)


def test_the_documented_metrics_are_the_exported_ones():
    service = FedService(keyed=True).learn(300, keys=["a"]).send([b"{"])
    service.task.lag, service.commits.current_at, service.commits.seconds = {("t", 0): 4}, 1.7e9, 1
    service.challenger = SimpleNamespace(name="tree.HoeffdingTreeRegressor", running_cost=0.7)
    service.state.metadata.repairs.paused.put("a", True)
    service.tasks.replace({0: service.task, 1: unlike_the_demo(keyed=True).task})
    found = scrape(service)
    output_of("promtool", "check", "metrics", input=found.text)

    page = (ROOT / "docs/metrics.md").read_text()
    rows = re.findall(r"^\| `(streamfit_\w+)` \|([^|]*)\|", page, re.MULTILINE)
    documented = {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}
    assert documented == {sample.name: set(sample.labels) for sample in found.samples}
    assert len(documented) == len(metrics.HELP)
