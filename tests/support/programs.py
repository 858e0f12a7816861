"""Real programs that tests run beside streamfit: Prometheus and a browser."""

import contextlib
import os
import shutil
import subprocess

import httpx
import pytest
import yaml

from tests.support.kafka import free_ports
from tests.support.kafka_topics import wait_until
from tests.support.shared import ROOT
from tests.support.web import client

QUIET_CHROMIUM = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(*names):
    """The path of a program. Without it the test is skipped, or in CI fails."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    reason = f"{names[0]} is not on the PATH"
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def output_of(name, *arguments, **settings):
    """Run a program in the checkout, and return what it printed if it succeeds."""
    command = [program(name), *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def prometheus(targets, folder):
    """Run deploy/'s Prometheus configuration on each HOST:PORT, and yield a query function."""
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address={address}", "--log.level=error"]

    def query(expression):
        with contextlib.suppress(httpx.TransportError):
            answer = http.get("/api/v1/query", params={"query": expression})
            if answer.status_code != 503:
                return answer.raise_for_status().json()["data"]["result"]
        return []

    with subprocess.Popen(command, cwd=folder) as process, client(f"http://{address}") as http:
        try:
            wait_until(lambda: query("up == 1"))
            yield query
        finally:
            process.kill()


def chromium():
    """A headless browser that keeps its console's messages."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium-browser", "google-chrome")
    for flag in QUIET_CHROMIUM:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox():
    """A headless browser for files, which looks up no name and so reaches no host."""
    from selenium import webdriver

    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))
