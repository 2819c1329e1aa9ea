"""Cooperative checkpoints, at which a caller can pause or cancel a long compilation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Called at each checkpoint. It may block, or raise.
PACER: ContextVar[Callable[[], None] | None] = ContextVar("pacer", default=None)
_ACTIVE: ContextVar[Callable[[], None] | None] = ContextVar("active pacer", default=None)


@contextmanager
def compiling() -> Iterator[None]:
    """Enable checkpoints. Decoding passes them too, but holds a lock and so must never wait."""
    before = _ACTIVE.set(PACER.get())
    try:
        yield
    finally:
        _ACTIVE.reset(before)


def pace() -> None:
    if pacer := _ACTIVE.get():
        pacer()
