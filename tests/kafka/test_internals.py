"""kafka-python's private parts are used in one package, which notices if one is gone."""

import ast
import tomllib

import kafka
import pytest

from streamfit.config.kafka import KafkaOptions
from streamfit.errors import StreamfitError
from streamfit.kafka import internals
from streamfit.kafka.publisher import Publisher
from tests.support.shared import ROOT

PUBLIC = {"_asdict", "_replace"}


def private_names(path):
    """The attributes with a leading underscore that a module uses and does not define itself."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]:
            is_own = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            (defined if is_own else used).add(node.attr)
    return used - defined - PUBLIC


def test_every_private_part_that_is_used_is_checked():
    checked = {name for names in internals.PRIVATE_PARTS.values() for name in names.split()}
    used = set().union(*map(private_names, (ROOT / "streamfit/kafka/internals").glob("*.py")))
    assert "_supports_epoch_bump" in used and used <= checked


def test_no_other_module_reaches_into_a_client():
    checked = {name for names in internals.PRIVATE_PARTS.values() for name in names.split()}
    for path in (ROOT / "streamfit").rglob("*.py"):
        if path.parent.name != "internals" and "kafka" in path.read_text():
            assert not private_names(path) & checked, path


def test_a_missing_part_stops_the_first_connection(embedded, monkeypatch):
    monkeypatch.delattr(internals.TransactionManager, "_supports_epoch_bump")
    internals.check.cache_clear()
    with pytest.raises(StreamfitError, match=r"no TransactionManager\._supports_epoch_bump"):
        Publisher(KafkaOptions(embedded.address))


def test_the_version_is_pinned_to_the_one_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"kafka-python=={kafka.__version__}" in project["dependencies"]
