import pytest

from tests.support.commands import streamfit
from tests.support.page import Page
from tests.support.programs import chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """No test may leave an error in the console, such as a request that the policy refused."""
    page = Page(browser)
    page.resize(1400)
    page.theme("light")
    page.emulate("setTimezoneOverride", timezoneId="Asia/Tokyo")
    yield page
    browser.get("about:blank")
    errors = [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    assert [entry for entry in errors if entry["source"] != "network"] == []


@pytest.fixture
def report_of(page, tmp_path):
    """Run a command on a table, open its report, and return what `--json` printed."""

    def run(command, table, *options):
        table.write_csv(rows := tmp_path / "rows.csv")
        report = tmp_path / "report.html"
        summary = streamfit(command, rows, *options, "--json", "--report", report).summary
        page.open(report)
        return summary

    return run
