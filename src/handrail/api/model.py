"""`Model` and `Context`: the two things that can be asked."""

import asyncio
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Self, TypeVar, Unpack, overload

from handrail.api.ask import Ask, Textual, Typed
from handrail.api.jobs import Desk, Job
from handrail.backends.protocol import Backend
from handrail.errors import InputError
from handrail.text.prompts import Prompt, Prompter, about, require_text
from handrail.types import Options, Result

T = TypeVar("T")


class AskOptions(Options, total=False):
    id: str | None


class _Askable(ABC):
    _desk: Desk

    @abstractmethod
    def _render(self, ask: Ask[Any]) -> list[int]: ...

    @overload
    def ask(self, prompt: Prompt, constraint: Typed[T], **options: Unpack[AskOptions]) -> Result[T]: ...
    @overload
    def ask(
        self, prompt: Prompt, constraint: Textual = None, **options: Unpack[AskOptions]
    ) -> Result[str]: ...
    @overload
    def ask(self, prompt: Prompt, constraint: object, **options: Unpack[AskOptions]) -> Result[Any]: ...
    def ask(self, prompt: Prompt, constraint: object = None, **options: Any) -> Result[Any]:
        """Ask one question and wait. A bad prompt, constraint or option raises `InputError`."""
        return self.submit(prompt, constraint, **options).result()

    @overload
    async def ask_async(
        self, prompt: Prompt, constraint: Typed[T], **options: Unpack[AskOptions]
    ) -> Result[T]: ...
    @overload
    async def ask_async(
        self, prompt: Prompt, constraint: Textual = None, **options: Unpack[AskOptions]
    ) -> Result[str]: ...
    @overload
    async def ask_async(
        self, prompt: Prompt, constraint: object, **options: Unpack[AskOptions]
    ) -> Result[Any]: ...
    async def ask_async(self, prompt: Prompt, constraint: object = None, **options: Any) -> Result[Any]:
        """`ask`, without blocking the event loop. Cancelling the task cancels the job."""
        job = await asyncio.to_thread(self._desk.prepare, Ask(prompt, constraint, **options), self._render)
        return await self._desk.start([job])[0]

    @overload
    def submit(self, prompt: Prompt, constraint: Typed[T], **options: Unpack[AskOptions]) -> Job[T]: ...
    @overload
    def submit(
        self, prompt: Prompt, constraint: Textual = None, **options: Unpack[AskOptions]
    ) -> Job[str]: ...
    @overload
    def submit(self, prompt: Prompt, constraint: object, **options: Unpack[AskOptions]) -> Job[Any]: ...
    def submit(self, prompt: Prompt, constraint: object = None, **options: Any) -> Job[Any]:
        """Start one question and return at once."""
        return self._desk.start([self._desk.prepare(Ask(prompt, constraint, **options), self._render)])[0]

    def ask_all(self, asks: Iterable[Ask[Any]]) -> list[Result[Any]]:
        """Ask questions together, and get their results in order. A bad question fails alone."""
        return self._desk.run(self._desk.prepare_all(_listed(asks), self._render))

    async def ask_all_async(self, asks: Iterable[Ask[Any]]) -> list[Result[Any]]:
        """`ask_all`, without blocking the event loop. Cancelling the task cancels the jobs."""
        prepared = await asyncio.to_thread(self._desk.prepare_all, _listed(asks), self._render)
        return await self._desk.run_async(prepared)


class Context(_Askable):
    """A text to ask questions about. It is read once, and stays cached while there is room."""

    def __init__(self, desk: Desk, text: str, system: str | None) -> None:
        self._desk, self._text, self._system = desk, text, system

    def _render(self, ask: Ask[Any]) -> list[int]:
        return self._desk.prompter.ids(about(self._text, ask.prompt), self._system)


class Model(_Askable):
    """A loaded model, from `handrail.load`. Any number of threads and tasks may share it."""

    def __init__(self, name: str, backend: Backend, prompter: Prompter) -> None:
        self.name = name
        self._desk = Desk(backend, prompter)
        # Contexts and jobs keep the desk alive. When the last is gone, or at exit, the engine stops.
        weakref.finalize(self._desk, self._desk.runner.close)

    def context(self, text: str, *, system: str | None = None) -> Context:
        """The model reads `text`, a blank line and then each question, as one user message."""
        self._desk.runner.check_open()
        require_text(text, "The text")
        if system is not None:
            require_text(system, "The system prompt", may_be_blank=True)
        return Context(self._desk, text, system)

    def close(self) -> None:
        """Cancel unfinished jobs and free the memory."""
        self._desk.runner.close()

    def __enter__(self) -> Self:
        self._desk.runner.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def _render(self, ask: Ask[Any]) -> list[int]:
        return self._desk.prompter.ids(ask.prompt)


def _listed(asks: Iterable[Ask[T]]) -> list[Ask[T]]:
    listed = list(asks) if isinstance(asks, Iterable) else None
    if listed is None or not all(isinstance(ask, Ask) for ask in listed):
        raise InputError("ask_all takes a list of Ask(prompt, constraint).")
    return listed
