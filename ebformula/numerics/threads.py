"""Keeping the numerical libraries to one thread."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

# BLAS has one limit for the whole process, which only the thread that set it can lift.
_BLAS_OWNER = threading.Lock()
_LONG, _WIDE = 500, 30


@cache
def _libraries(user_api: str) -> Any:
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which must be found too.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=user_api)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS, unless an enclosing or a concurrent call already has."""
    with ExitStack() as stack:
        if _BLAS_OWNER.acquire(blocking=False):
            stack.callback(_BLAS_OWNER.release)
            stack.enter_context(_libraries("blas").limit(limits=1))
        yield


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit OpenMP too. One thread is faster for small matrices, and always rounds the same way."""
    with one_blas_thread(), _libraries("openmp").limit(limits=1):
        yield


def threads_for(n: int, columns: int) -> AbstractContextManager[None]:
    """One thread for a long, narrow matrix.

    BLAS would split its many small products for no gain, and then keep the other cores spinning.
    """
    return one_blas_thread() if n > _LONG and columns < _WIDE else nullcontext()
