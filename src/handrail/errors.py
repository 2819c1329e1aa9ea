"""Every error that Handrail raises on purpose. A message is one line and never quotes a prompt."""

from collections.abc import Iterator
from contextlib import contextmanager


class HandrailError(Exception):
    """The base of all Handrail errors."""


class InputError(HandrailError, ValueError):
    """A prompt, question or file cannot be used as given."""


class OptionError(InputError, TypeError):
    """An option is unknown, or its value is not allowed."""


class ContextLengthError(InputError):
    """A prompt leaves no room for an answer."""


class ConstraintError(InputError):
    """A constraint is malformed or cannot be enforced.

    `pointer` is the JSON Pointer of the fault inside a schema, and None for other constraints.
    """

    def __init__(self, message: str, pointer: str | None = None) -> None:
        super().__init__(message)
        self.pointer = pointer


class BudgetError(ConstraintError):
    """Even the shortest valid answer does not fit. `needed_tokens` is the smallest budget that will do."""

    def __init__(self, message: str, needed_tokens: int = 0) -> None:
        super().__init__(message)
        self.needed_tokens = needed_tokens


class ModelError(HandrailError):
    """A model cannot be found, read, built or held in memory."""


class UnsupportedModelError(ModelError):
    """The default backend has no graph for a model. Another backend may run it."""


class ClosedError(HandrailError, RuntimeError):
    """The model was closed, or belongs to the process that this one was forked from."""


class GenerationError(HandrailError, RuntimeError):
    """A job gave no usable answer: it failed, timed out, was cancelled or ran out of tokens."""


def first_line(error: BaseException | str, limit: int = 300) -> str:
    """Another library's complaint, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    line = lines[0].strip() if lines else type(error).__name__
    return line if len(line) <= limit else line[: limit - 3] + "..."


@contextmanager
def needs_extra(name: str, who: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:  # The last two are from a library that cannot load.
        raise ModelError(
            f"{who} needs the extra handrail[{name}]: in Handrail's folder, run "
            f'pip install ".[{name}]" ({first_line(error)}).'
        ) from error
