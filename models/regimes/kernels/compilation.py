"""Decorators that compile numerical kernels with Numba: on first call, without the GIL, and cached on disk."""

import functools
import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, cast

import numba
from numba.core import config, event
from numba.extending import register_jitable

from regimes.kernels.cache import get_cache_directory

# Fused multiply-add is the only fast-math flag: infinities and NaN keep their IEEE semantics.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def kernel[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile `function` on its first call, and cache the machine code. Division by zero gives inf."""
    return _compile(function, _OPTIONS)


def compile_exactly[**Arguments, Result](
    function: Callable[Arguments, Result], callees: Iterable[Callable[..., object]]
) -> Callable[Arguments, Result]:
    """Like `kernel`, but with the interpreter's rounding, for a function that also runs interpreted.

    `callees` are the plain Python functions that it calls.
    """
    for callee in callees:
        _register_callee(callee)
    return _compile(function, _OPTIONS | {"fastmath": False})


@functools.cache
def _register_callee(function: Callable[..., object]) -> None:
    register_jitable(error_model="numpy")(function)


def _compile[**Arguments, Result](
    function: Callable[Arguments, Result], options: dict[str, Any]
) -> Callable[Arguments, Result]:
    directory = get_cache_directory()
    # Numba reads its cache location from a global setting when it decorates a function.
    settings = vars(config)
    previous_directory, settings["CACHE_DIR"] = settings["CACHE_DIR"], str(directory or "")
    try:
        return cast(Callable[Arguments, Result], numba.njit(cache=directory is not None, **options)(function))
    finally:
        settings["CACHE_DIR"] = previous_directory


def kernel_per_size[**Arguments, Result](
    build: Callable[..., Callable[Arguments, Result]],
) -> Callable[..., Callable[Arguments, Result]]:
    """Compile `build(*sizes)` once for each tuple of sizes and flags.

    They are then compile-time constants, so loops over them unroll and branches on them are eliminated.
    """

    @functools.cache
    def get_specialization(*sizes: int) -> Callable[Arguments, Result]:
        function = build(*map(int, sizes))
        # The name determines the cache file. Processes that compile different sizes at once must not share one.
        function.__qualname__ = "_".join([build.__name__, *(str(int(size)) for size in sizes)])
        return kernel(function)

    return get_specialization


class _CompilationListener(event.Listener):
    """Calls `callback` when a kernel of this library starts to compile, which happens only after a cache miss."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def on_start(self, event: Any) -> None:
        if event.data["dispatcher"].py_func.__module__.startswith("regimes."):
            self._callback()

    def on_end(self, event: Any) -> None:
        pass


def observe_compilation(callback: Callable[[], None]) -> AbstractContextManager[object]:
    """Return a context in which `callback` is called before each kernel is compiled."""
    return cast(AbstractContextManager[object], event.install_listener("numba:compile", _CompilationListener(callback)))


@functools.cache
def _log_first_compilation() -> None:
    logging.getLogger("regimes").warning("Compiling numerical kernels for this machine. This happens once.")


event.register("numba:compile", _CompilationListener(_log_first_compilation))
