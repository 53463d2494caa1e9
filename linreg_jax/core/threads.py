"""A thread for each core, with BLAS held to one thread so that the two do not compete."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import threadpoolctl

MAX_THREADED_COLUMNS = 2048
"""Beyond this BLAS's own threads scale well, and an n × n sum for each of ours is too dear."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], on_failure: Callable[[], None]
) -> list[Result]:
    """Call the function on each item, each on a thread of its own.

    After an error or Ctrl-C the other threads are waited for, so `on_failure` must end them.
    """
    with one_blas_thread(), ThreadPoolExecutor(len(items) - 1) as pool:
        try:
            others = pool.map(function, items[1:])
            return [function(items[0]), *others]
        except BaseException:
            on_failure()
            raise


@functools.cache
def _libraries(with_scipy: bool) -> threadpoolctl.ThreadpoolController:
    """Look for BLAS libraries, which is slow, and again once SciPy has loaded its own."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _SharedLimit:
    """The limit is process-wide, so the first caller in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit: Any = None

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._holders == 0:
                self._limit = _libraries("scipy.linalg" in sys.modules).limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if self._holders == 0:
                    self._limit.restore_original_limits()


one_blas_thread = _SharedLimit()


def blas_for(columns: int) -> contextlib.AbstractContextManager[None]:
    """Hold BLAS to one thread for a whole job, since its idle threads spin and slow the rest."""
    return one_blas_thread() if columns <= MAX_THREADED_COLUMNS else contextlib.nullcontext()
