"""Compiling kernels with numba, and keeping the machine code between runs.

numba's own cache goes stale when a kernel calls one in another file, and needs a writable
folder beside the source. So machine code is kept in the user's cache folder, under a digest of
all the kernel files of a package.
"""

import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)


def kernel(function: Function) -> Function:
    """Compile an entry point that Python calls. It releases the GIL and is cached on disk."""
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{CacheLocator.__name__}"
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, without the cost of a wrapper for Python."""
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **wrappers)(function))


def step(function: Function) -> Function:
    """Compile a subroutine that allocates nothing, and so counts no references to its arrays."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


@functools.cache
def _digest(package: Path) -> str:
    sources = (path.read_bytes() for path in [*sorted(package.rglob("*.py")), Path(__file__)])
    kernels = b"".join(
        source for source in sources if re.search(rb"streamfit.jit|from numba", source)
    )
    return hashlib.sha256(kernels).hexdigest()[:16]


class CacheLocator:
    """Tells numba where a kernel's machine code is kept."""

    def __init__(self, file: str) -> None:
        self._digest = _digest(Path(file).parent)
        root = os.environ.get("STREAMFIT_CACHE_DIR") or platformdirs.user_cache_dir("streamfit")
        self._folder = Path(root, self._digest)

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "CacheLocator":
        return cls(file)

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return "0"
