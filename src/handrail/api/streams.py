"""Answers that are read while they are written."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Generator, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

from handrail.api.client import EngineClient, Prepared, cancel_all
from handrail.api.handle import RequestHandle
from handrail.api.output_collector import OutputCollector
from handrail.types import Result, T_co, Token, Update

Item = TypeVar("Item")


class _Reader(ABC, Generic[Item]):
    """Leaving the `with` block cancels the requests. Without a block, leaving the loop does."""

    def __init__(self, client: EngineClient, prepared: Sequence[Prepared]) -> None:
        self._prepared, self._collector, self._in_block = prepared, OutputCollector(), False
        for index, each in enumerate(prepared):
            self._collector.add(index, each)
        self._handles = client.start(prepared)
        #: For each answer, how many of its tokens the reader has had.
        self._read = [0] * len(prepared)
        self._cancel = weakref.finalize(self, cancel_all, self._handles)

    @abstractmethod
    def _item(self, update: Update) -> Item | None:
        """None for an update that the reader does not get."""

    def cancel(self) -> None:
        """End all that is unfinished before the next pass. Results still have exact usage."""
        self._cancel()

    def done(self) -> bool:
        return all(handle.future.done() for handle in self._handles)

    def __next__(self) -> Item:
        while update := self._collector.next():
            if item := self._take(update):
                return item
        raise StopIteration

    async def __anext__(self) -> Item:
        while update := await self._collector.next_async():
            if item := self._take(update):
                return item
        raise StopAsyncIteration

    def __iter__(self) -> Iterator[Item]:
        try:
            while item := next(self, None):
                yield item
        finally:
            if not self._in_block:
                self.cancel()

    async def __aiter__(self) -> AsyncIterator[Item]:
        try:
            while item := await anext(self, None):
                yield item
        finally:
            if not self._in_block:
                self.cancel()

    def __enter__(self) -> Self:
        self._in_block = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.cancel()
        for handle in self._handles if _may_wait(kind) else ():
            handle.result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.cancel()
        for handle in self._handles if _may_wait(kind) else ():
            await handle

    def _take(self, update: Update) -> Item | None:
        self._read[update.index] += update.token is not None
        return self._item(update)

    def _partial(self, index: int) -> Any:
        """While a loop is reading the stream, only the tokens that it has had count."""
        if not isinstance(handle := self._prepared[index], RequestHandle):
            return None
        keeps_step = any(self._read) and self._cancel.alive
        return handle.partial(self._read[index] if keeps_step else None)


class Stream(_Reader[Token], Generic[T_co]):
    """One answer's tokens, for `for` or `async for`. A failure ends them, and shows in the result."""

    @property
    def partial(self) -> Any:
        """The JSON so far as plain data, or None before any. For other answers, the text so far."""
        return self._partial(0)

    def result(self) -> Result[T_co]:
        result: Result[T_co] = self._handles[0].result()
        self.cancel()
        return result

    def __await__(self) -> Generator[Any, None, Result[T_co]]:
        yield from self._handles[0].__await__()
        return self.result()

    def _item(self, update: Update) -> Token | None:
        return update.token


class Streams(_Reader[Update]):
    """The updates of many answers, interleaved as they come."""

    def partial(self, index: int) -> Any:
        """As `Stream.partial`, for the answer with this index."""
        return self._partial(index)

    def results(self) -> list[Result[Any]]:
        try:
            return [each.result() if isinstance(each, RequestHandle) else each for each in self._prepared]
        finally:
            self.cancel()

    def __await__(self) -> Generator[Any, None, list[Result[Any]]]:
        try:
            for handle in self._handles:
                yield from handle.__await__()
        finally:
            self.cancel()
        return self.results()

    def _item(self, update: Update) -> Update:
        return update


def _may_wait(kind: type[BaseException] | None) -> bool:
    """Ctrl-C and a cancelled task do not wait for the pass to end."""
    return kind is None or issubclass(kind, Exception)
