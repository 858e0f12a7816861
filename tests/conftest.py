"""What the whole test run shares. In a parallel run, each process has brokers of its own."""

import os
import subprocess
import sys

import hypothesis
import pytest

from streamfit.kafka.embedded import embedded_broker
from tests.support import kafka
from tests.support.kafka_topics import EmbeddedCluster
from tests.support.shared import ROOT

# An example may wait for a kernel to load, or for a core.
hypothesis.settings.register_profile(
    "untimed", deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("untimed")


def pytest_xdist_setupnodes():
    """Do once what each process would do at the same time. A test reports a missed kernel."""
    subprocess.run([sys.executable, ROOT / "deploy/compile_kernels.py"], capture_output=True)
    if not kafka.missing_tools():
        kafka.fetch_jars()


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("long")


@pytest.fixture(scope="session")
def broker():
    """Real Apache Kafka. A test that stops it must start it again."""
    kafka.require_tools()
    with kafka.Broker() as running:
        yield running


@pytest.fixture(scope="session")
def embedded():
    with embedded_broker() as options:
        yield EmbeddedCluster(options.brokers, options.kafka_option)


@pytest.fixture(scope="session")
def any_broker(request):
    """Real Kafka where it can run, and else the embedded broker."""
    real = not kafka.missing_tools() or os.environ.get("CI") == "true"
    return request.getfixturevalue("broker" if real else "embedded")


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    """Work in a new folder that has only `examples`."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
