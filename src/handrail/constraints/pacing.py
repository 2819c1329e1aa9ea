"""A point in long compilations at which the caller can make them wait, or give them up."""

from collections.abc import Callable
from contextvars import ContextVar

#: Called often while a constraint compiles and no lock is held. It returns the seconds that it waited.
PACE: ContextVar[Callable[[], float]] = ContextVar("pace", default=lambda: 0.0)
