"""The compose file's services, run without Docker: its own commands and settings, on loopback."""

import json
import re
import subprocess
import sys

import pytest

from tests.support import kafka
from tests.support.commands import Service
from tests.support.kafka_topics import wait_until
from tests.support.programs import output_of, program, prometheus
from tests.support.serving import Server
from tests.support.shared import ROOT
from tests.support.web import unlike_the_demo


@pytest.fixture(scope="module")
def services():
    return json.loads(output_of("docker-compose", "config", "--format=json"))["services"]


def grafana_queries():
    """Every query of the dashboard, as Grafana sends it with "All" chosen."""
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/streamfit.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    queries = [target["expr"] for target in targets + dashboard["annotations"]["list"]]
    for variable in dashboard["templating"]["list"]:
        queries += re.findall(r"label_values\((.*), \w+\)", variable["query"])
    return [re.sub(r"\$\w+", ".*", q.replace("$__rate_interval", "20s")) for q in queries]


def test_images_are_pinned_and_ports_are_on_loopback(services):
    assert services.keys() == {"kafka", "producer", "streamfit", "serve", "prometheus", "grafana"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert "ports" not in service or (service["healthcheck"] and service["volumes"])
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (ROOT / volume["source"]).is_dir()


def test_the_stack_runs_and_every_grafana_query_returns_data(services, tmp_path):
    program("java"), program("mvn")
    ports = dict(zip(("9092", "29092", "29093", "8000"), kafka.free_ports(4), strict=True))

    def local(text):
        address = rf"(?:kafka|0\.0\.0\.0|127\.0\.0\.1)?:({'|'.join(ports)})\b"
        text = re.sub(address, lambda found: f"127.0.0.1:{ports[found[1]]}", text)
        return re.sub(r"^(/state|/var/lib/kafka/data)$", rf"{tmp_path}\1", text)

    settings = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
        for name, value in services["kafka"]["environment"].items()
        if name.startswith("KAFKA_")
    }
    with kafka.Broker(ports["9092"], settings) as broker:
        topic = broker.topic(name=services["kafka"]["healthcheck"]["test"][-1].split()[-1])
        with (
            Service(*map(local, services["producer"]["command"])),
            Service(*map(local, services["streamfit"]["command"])) as streamfit,
            unlike_the_demo().serving() as other,
            prometheus([local(":8000"), other.base_url.netloc.decode()], tmp_path) as query,
        ):
            streamfit.wait_for(streamfit.events)
            _, _, *check = map(local, services["streamfit"]["healthcheck"]["test"])
            assert subprocess.run([sys.executable, *check]).returncode == 0
            broker.fill(topic, [b"{"])
            streamfit.wait_for(lambda: query('ALERTS{alertname="StreamfitDrift"}'))
            for expression in grafana_queries():
                wait_until(lambda expression=expression: query(expression), 10)
            output_of("promtool", "check", "metrics", input=streamfit.get("/metrics").text)
            assert streamfit.stop().code == 0
    # It has the same port, in a container of its own.
    with Server(*map(local, services["serve"]["command"][1:])) as serve:
        serve.wait_for(lambda: serve.get("/readyz").is_success)
        _, _, *check = map(local, services["serve"]["healthcheck"]["test"])
        assert subprocess.run([sys.executable, *check]).returncode == 0
        output_of("promtool", "check", "metrics", input=serve.get("/metrics").text)
