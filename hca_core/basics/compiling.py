"""Compiling kernels with numba."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """``njit``, with the machine code kept on disk unless numba has nowhere to write it."""

    def compile_later(function: Function) -> Any:
        try:
            return njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # a read-only home and install
            return njit(nogil=True, **options)(function)

    return compile_later
