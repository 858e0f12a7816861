"""The one page: live, it asks the server for its data; as a report, it carries them.

Its policy lets the browser run only the page's own scripts, and reach no other host.
"""

import base64
import hashlib
import importlib.util
from pathlib import Path
from string import Template

import msgspec

ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    *("source", "text", "elements", "address", "plots", "timeline"),
    *("banner", "tiles", "rejects", "alarms", "models", "actions"),
    *("coefficients", "costs", "predictions", "terms", "contours", "fit", "compare"),
    "app",
)
"""What all share, then the parts of the page, and last what runs them."""


def plotly_path() -> Path:
    """Find the JavaScript in plotly's wheel, without the cost of importing plotly."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).parent / "package_data" / "plotly.min.js"


def render(report: object = None) -> str:
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    if report is None:
        plotly = '<script src="plotly.js"></script>'
        sources = f"script-src 'self' {_digest(script)}; connect-src 'self'"
    else:
        library = plotly_path().read_text("utf-8")
        plotly = f"<script>{library}</script>"
        sources = f"script-src {_digest(library)} {_digest(script)}"
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; {sources}",
        style=_asset("page.css"),
        # With no "<" left, no name in the data can close its script element.
        report=msgspec.json.encode(report).decode().replace("<", "\\u003c"),
        plotly=plotly,
        script=script,
    )


def _asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
