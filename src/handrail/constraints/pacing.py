"""Points in a long compilation at which the caller can make it wait, or give it up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: A caller sets it. It may block, or raise.
PACER: ContextVar[Callable[[], None] | None] = ContextVar("pacer", default=None)
_ACTIVE: ContextVar[Callable[[], None] | None] = ContextVar("active pacer", default=None)


@contextmanager
def compiling() -> Iterator[None]:
    """The same code also runs later, under a lock that the engine needs. There it must never wait."""
    before = _ACTIVE.set(PACER.get())
    try:
        yield
    finally:
        _ACTIVE.reset(before)


def pace() -> None:
    if pacer := _ACTIVE.get():
        pacer()
