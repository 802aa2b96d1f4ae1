"""Keep the numerical libraries to one thread while the learner runs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


class _SharedBlasLimit:
    """BLAS has one limit for the whole process, so the first in sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._limit.enter_context(_controller().select(user_api="blas").limit(limits=1))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._limit.close()


_BLAS_LIMIT = _SharedBlasLimit()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Run on one thread, which is faster for small matrices and rounds the same way each time."""
    with _BLAS_LIMIT, _controller().select(user_api="openmp").limit(limits=1):
        yield
