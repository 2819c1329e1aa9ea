"""Carrying news from the engine's thread to a reader, which may be a thread or a task.

The engine only notes which job has news. So a slow reader holds up nobody, and nothing piles up.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from handrail.api.desk import Prepared
from handrail.api.jobs import Job
from handrail.types import Update


class _Bell:
    """All that the engine holds of a feed, so that an abandoned stream can be collected."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rung: dict[int, None] = {}
        self._waiting: list[Callable[[], object]] = []

    def ring(self, index: int, *_: object) -> None:
        with self._lock:
            self._rung[index] = None
            waiting, self._waiting = self._waiting, []
        for wake in waiting:
            with contextlib.suppress(RuntimeError):  # Its event loop has been closed.
                wake()

    def take(self) -> list[int]:
        with self._lock:
            rung, self._rung = self._rung, {}
        return list(rung)

    def call_on_news(self, wake: Callable[[], object]) -> None:
        with self._lock:
            if not self._rung:
                self._waiting.append(wake)
                return
        wake()


class Feed:
    """For one reader. Add jobs before they are started."""

    def __init__(self) -> None:
        self._bell = _Bell()
        #: For each answer without a result yet, how many of its tokens, and of its thinking, were passed on.
        self._open: dict[int, tuple[Prepared, int, int]] = {}
        self._ready: deque[Update] = deque()

    def add(self, index: int, each: Prepared) -> None:
        self._open[index] = each, 0, 0
        ring = partial(self._bell.ring, index)
        if isinstance(each, Job):
            each._work.on_tokens = ring
            each._work.future.add_done_callback(ring)
        else:
            ring()

    def poll(self) -> Update | None:
        """The next update, if there is one now."""
        for index in [] if self._ready else self._bell.take():
            if index in self._open:
                self._collect(index)
        return self._ready.popleft() if self._ready else None

    def next(self, timeout: float | None = None) -> Update | None:
        """None once all results have been given, or if no news comes in time."""
        while (update := self.poll()) is None and self._open:
            news = threading.Event()
            self._listen(news.set)
            if not news.wait(timeout):
                break
        return update

    async def next_async(self) -> Update | None:
        while (update := self.poll()) is None and self._open:
            news = asyncio.Event()
            self._listen(partial(asyncio.get_running_loop().call_soon_threadsafe, news.set))
            await news.wait()
        return update

    def _listen(self, wake: Callable[[], object]) -> None:
        if isinstance(job := next(iter(self._open.values()))[0], Job):
            job._runner.check_process()
        self._bell.call_on_news(wake)

    def _collect(self, index: int) -> None:
        each, sent, thought = self._open[index]
        if isinstance(each, Job):
            done = each.done()  # Before the tokens, so that none can come after the result.
            tokens = each._tokens()[sent:]
            thinking = each._thinking()[thought:]
            self._ready.extend(Update(index, each._id, thinking=token) for token in thinking)
            self._ready.extend(Update(index, each._id, token) for token in tokens)
            self._open[index] = each, sent + len(tokens), thought + len(thinking)
            if not done:
                return
            each = each.result()
        self._ready.append(Update(index, each.id, result=each))
        del self._open[index]
