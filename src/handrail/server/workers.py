"""A thread pool that prepares requests, with cooperative time slicing.

Compiling a constraint competes with the engine for the GIL. So after `_QUICK_SECONDS` of CPU time, a task
takes turns with other slow ones, and sleeps between its slices while the engine is busy.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from handrail.constraints.pacing import PACER

T = TypeVar("T")

_QUICK_SECONDS, _SLICE_SECONDS = 0.03, 0.01


class _AbandonedError(BaseException):
    """A BaseException, so that no `except Exception` in the work catches it."""


class Workers:
    def __init__(self, threads: int, engine_is_busy: Callable[[], bool]) -> None:
        self._pool = ThreadPoolExecutor(threads, "handrail-prepare")
        self._turn, self._engine_is_busy = threading.Lock(), engine_is_busy

    async def run(self, work: Callable[[], T]) -> T:
        """Cancelling the caller ends the work at its next pause."""
        abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(self._pool.submit(self._paced, work, abandoned))
        finally:
            abandoned.set()

    def _paced(self, work: Callable[[], T], abandoned: threading.Event) -> T:
        pause_at, has_turn = time.thread_time() + _QUICK_SECONDS, False

        def pace() -> None:
            nonlocal pause_at, has_turn
            if time.thread_time() < pause_at:
                return
            if has_turn:
                self._turn.release()
            has_turn = False
            time.sleep(0.001)  # A lock is not fair: without this, the same thread would get it back.
            while not abandoned.is_set() and not (has_turn := self._turn.acquire(timeout=0.5)):
                pass
            if abandoned.wait(2 * _SLICE_SECONDS * self._engine_is_busy()):
                raise _AbandonedError
            pause_at = time.thread_time() + _SLICE_SECONDS

        PACER.set(pace)
        try:
            return work()
        finally:
            if has_turn:
                self._turn.release()
