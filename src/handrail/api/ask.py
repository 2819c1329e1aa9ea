"""A question, before it meets a model."""

from typing import Any, Generic, TypeAlias, TypeVar, Unpack, overload

from handrail.constraints.compiler import Constraint, compile
from handrail.constraints.forms import Choice, Grammar, Regex
from handrail.constraints.wording import describe
from handrail.errors import OptionError
from handrail.options import Options, SamplingParams
from handrail.text.prompts import Prompt, with_note
from handrail.types import T_co

T = TypeVar("T")

#: Constraints that tell a type checker the answer's type, and those whose answer is text.
Typed: TypeAlias = type[T] | Constraint[T]
Textual: TypeAlias = Regex | Choice | Grammar | None


class Ask(Generic[T_co]):
    """One question for `ask_all`. Options are checked here, the rest when it is asked."""

    @overload
    def __init__(
        self: "Ask[T]",
        prompt: Prompt,
        constraint: Typed[T],
        *,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Ask[str]",
        prompt: Prompt,
        constraint: Textual = None,
        *,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> None: ...
    @overload
    def __init__(
        self: "Ask[Any]",
        prompt: Prompt,
        constraint: object,
        *,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> None: ...
    def __init__(
        self, prompt: Prompt, constraint: object = None, *, id: str | None = None, **options: Unpack[Options]
    ) -> None:
        self.prompt = prompt
        self.constraint = constraint
        self.id = id
        self._settings = SamplingParams.of(options)

    def _worded(self) -> Prompt:
        """The prompt, with the constraint described if that was asked for."""
        if not self._settings.describe_schema or self.constraint is None:
            return self.prompt
        if not (note := describe(compile(self.constraint))):
            return self.prompt
        if (worded := with_note(self.prompt, note)) is None:
            raise OptionError("describe_schema needs a question or messages. A raw prompt is left as it is.")
        return worded

    def __repr__(self) -> str:
        return f"Ask(id={self.id!r})"  # Without the prompt, which must stay out of logs.
