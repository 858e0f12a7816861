import re

import yaml

from streamfit.web.conditions import NAMES
from streamfit.web.metrics import HELP
from tests.support.programs import output_of
from tests.support.shared import ROOT

FOLDER = ROOT / "deploy/prometheus"
[GROUP] = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule for rule in GROUP["rules"]}


def test_prometheus_accepts_its_configuration_and_the_rules_pass_their_tests():
    assert "SUCCESS" in output_of("promtool", "check", "config", FOLDER / "prometheus.yml")
    assert "SUCCESS" in output_of("promtool", "test", "rules", FOLDER / "alerts.test.yml")


def test_every_alert_is_tested_firing_and_quiet():
    tests = yaml.safe_load((FOLDER / "alerts.test.yml").read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for test in tests for c in test["alert_rule_test"]}
    assert cases == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_has_its_runbook_entry():
    entries = re.findall(
        r"^## (Streamfit\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE
    )
    assert entries == list(ALERTS)
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_the_rules_read_metrics_and_conditions_that_exist():
    read = {
        name for rule in ALERTS.values() for name in re.findall(r"streamfit_(\w+)", rule["expr"])
    }
    assert read and read <= HELP.keys()
    conditions = set(re.findall(r'name="(\w+)"', (FOLDER / "alerts.yml").read_text()))
    assert conditions and conditions <= set(NAMES)
