"""Compiling innermost loops with numba."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Decorate a loop that runs without the GIL, and divides by zero as NumPy does.

    The machine code is kept for later runs, beside the package or in the user's cache. Where
    neither can be written, each run compiles it again. `options` are numba's.
    """
    if function is None:
        return partial(kernel, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no folder for its cache
        return njit(**options)(function)
