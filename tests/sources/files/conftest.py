import itertools

import pytest

from streamfit.sources.files import inputs, text


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a new file, whose name says nothing of its format."""
    numbers = itertools.count()

    def save(content):
        path = tmp_path / f"file {next(numbers)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a short file cross many blocks."""
    monkeypatch.setattr(inputs, "BLOCK", 61)
    monkeypatch.setattr(text, "HEAD_LINES", 8)
