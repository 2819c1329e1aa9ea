"""Streaming: carrying new tokens and results from the engine's thread to a reader's thread or task.

The engine only notes which request has changed. So a slow reader holds up nobody, and nothing piles up.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from handrail.api.client import Prepared
from handrail.api.handle import RequestHandle
from handrail.types import Update


class _Notifier:
    """All that the engine holds of a collector, so that an abandoned stream can be collected."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changed: dict[int, None] = {}
        self._waiting: list[Callable[[], object]] = []

    def notify(self, index: int, *_: object) -> None:
        with self._lock:
            self._changed[index] = None
            waiting, self._waiting = self._waiting, []
        for wake in waiting:
            with contextlib.suppress(RuntimeError):  # Its event loop has been closed.
                wake()

    def take(self) -> list[int]:
        with self._lock:
            changed, self._changed = self._changed, {}
        return list(changed)

    def call_on_news(self, wake: Callable[[], object]) -> None:
        with self._lock:
            if not self._changed:
                self._waiting.append(wake)
                return
        wake()


class OutputCollector:
    """For one reader. Add requests before they are started."""

    def __init__(self) -> None:
        self._notifier = _Notifier()
        #: For each answer without a result yet, how many of its tokens, and of its thinking, were passed on.
        self._open: dict[int, tuple[Prepared, int, int]] = {}
        self._ready: deque[Update] = deque()

    def add(self, index: int, each: Prepared) -> None:
        self._open[index] = each, 0, 0
        notify = partial(self._notifier.notify, index)
        if isinstance(each, RequestHandle):
            each.request.on_tokens = notify
            each.future.add_done_callback(notify)
        else:
            notify()

    def poll(self) -> Update | None:
        """The next update, if there is one now."""
        for index in [] if self._ready else self._notifier.take():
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
        if isinstance(handle := next(iter(self._open.values()))[0], RequestHandle):
            handle.client.thread.check_process()
        self._notifier.call_on_news(wake)

    def _collect(self, index: int) -> None:
        each, sent, thought = self._open[index]
        if isinstance(each, RequestHandle):
            done = each.future.done()  # Before the tokens, so that none can come after the result.
            tokens, thinking = each.tokens()[sent:], each.thinking()[thought:]
            self._ready.extend(Update(index, each.id, thinking=token) for token in thinking)
            self._ready.extend(Update(index, each.id, token) for token in tokens)
            self._open[index] = each, sent + len(tokens), thought + len(thinking)
            if not done:
                return
            each = each.result()
        self._ready.append(Update(index, each.id, result=each))
        del self._open[index]
