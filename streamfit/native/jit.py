"""Compiling kernels with numba, and keeping the machine code between runs.

numba's own cache goes stale when a kernel calls one in another file, and needs a writable
folder beside the source. So machine code is kept in the user's cache folder, under a digest of
all the files of the kernel's layer, such as `model`, and of those that every layer uses.
"""

import contextlib
import functools
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger(__name__)

_ROOT = Path(__file__).parents[1]
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point that Python calls. It releases the GIL and is cached on disk."""
    return _cached(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A `kernel` that keeps the GIL: handing it over and back would take longer than it runs."""
    return _cached(function, nogil=False)


def stepped_kernel(function: Function) -> Function:
    """Compile an entry point that is made of steps, and optimise them all as one piece."""
    return _cached(function, nogil=True, pipeline_class=_pipeline(_KernelLibrary))


def quick_kernel(function: Function) -> Function:
    """A `stepped_kernel` that keeps the GIL, as a `brief_kernel` does."""
    return _cached(function, nogil=False, pipeline_class=_pipeline(_KernelLibrary))


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, without the cost of a wrapper for Python."""
    return cast(Function, numba.njit(error_model="numpy", **_INTERNAL)(function))


def step(function: Function) -> Function:
    """Compile a subroutine that allocates nothing, and whose loops are short or use `Lanes`."""
    options = {"_nrt": False, "pipeline_class": _pipeline(_StepLibrary), **_INTERNAL}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


def _cached(function: Function, **options: Any) -> Function:
    compiled = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    compiled._cache = _Cache(function)
    return cast(Function, compiled)


# numba would optimise and assemble each step with all that it calls, again at every level of
# calls, which doubles the time to compile. These classes hook its private methods to do that once.
# Were the methods renamed, kernels would compile as they usually do.


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("optsize")  # Unrolling only slows loops this short.
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr" and "streamfit" in function.name:
                function.linkage = "internal"  # LLVM may then merge a step into its caller.
        super()._optimize_final_module()


class _StepLibrary(_KernelLibrary):
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@functools.cache
def _pipeline(library: type[_KernelLibrary]) -> type:
    class Pipeline(Compiler):  # type: ignore[misc]
        def compile_extra(self, function: Callable[..., Any]) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    return Pipeline


@functools.cache
def _digest(package: Path) -> str:
    shared = [*Path(__file__).parent.glob("*.py"), _ROOT / "events.py", _ROOT / "batches.py"]
    sources = sorted({*package.rglob("*.py"), *shared})
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


@functools.cache
def _cache_root() -> Path:
    """The user's cache folder or, where that cannot be written, a private temporary one."""
    usual = Path(os.environ.get("STREAMFIT_CACHE_DIR") or platformdirs.user_cache_dir("streamfit"))
    with contextlib.suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
        # A read-only image may hold code that was compiled when it was built.
        if os.access(usual, os.W_OK) or (usual / _digest(_ROOT / "model")).is_dir():
            return usual
    spare = Path(tempfile.gettempdir(), f"streamfit-{os.getuid()}")
    with contextlib.suppress(OSError):
        spare.mkdir(mode=0o700, exist_ok=True)
        # What is loaded from it gets run, so nobody else may have had a hand in it.
        if spare.lstat().st_uid == os.getuid() and not spare.lstat().st_mode & 0o077:
            return spare
    return usual


class _Locator:
    """Tells numba where a kernel's machine code is kept."""

    def __init__(self, layer: Path) -> None:
        self._digest = _digest(layer)
        self._folder = _cache_root() / self._digest

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(Path(file).parents[max(0, function.__module__.count(".") - 2)])

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return "0"


class _CacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import its whole compiler, which takes longer than a short replay.
        rtsys.initialize(context)
        loaded = None
        with contextlib.suppress(OSError):
            loaded = self._load_overload(signature, context)
        if loaded is None:
            _announce()
            context.refresh()
        return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full or read-only disk costs the next run a compilation, and this one nothing.
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


@functools.cache
def _announce() -> None:
    # A warning, since that is all that Python shows of a library's log unless told otherwise.
    log.warning("compiling streamfit's kernels: this happens once, and takes a little while")
