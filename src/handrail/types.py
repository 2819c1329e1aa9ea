"""The records that pass between users and the engine."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any, Generic, Literal, TypeAlias, TypedDict, TypeGuard, TypeVar, cast, get_args

from handrail.errors import HandrailError, OptionError

T_co = TypeVar("T_co", covariant=True)

FinishReason: TypeAlias = Literal["stop", "length", "timeout", "cancelled", "error"]
KVCache: TypeAlias = Literal["auto", "f32", "f16", "q8", "q4"]
OnBudget: TypeAlias = Literal["close", "cut"]
Quantize: TypeAlias = Literal["int8", "int4", "none"]

#: Told of slow work while a model loads, as (stage, steps done, steps in all).
Progress: TypeAlias = Callable[[str, int, int], None]

DEFAULT_MAX_TOKENS = 512
DEFAULT_CONTEXT_TOKENS = 24_576
#: For `stop`, and for `prefix`.
MAX_STRINGS, MAX_STRING_CHARACTERS = 256, 20_000


class Options(TypedDict, total=False):
    """The keyword options of a question. None stands for the default."""

    max_tokens: int | None
    timeout: float | None
    temperature: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    prefix: str | Sequence[str] | None
    on_budget: OnBudget | None
    loop_guard: bool | None


@dataclass(frozen=True, slots=True)
class Settings:
    """`Options`, checked and with the defaults filled in."""

    max_tokens: int = DEFAULT_MAX_TOKENS
    timeout: float | None = None
    temperature: float = 0.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    prefix: tuple[str, ...] = ()
    on_budget: OnBudget = "close"
    loop_guard: bool = True

    def __post_init__(self) -> None:
        if not is_integer(self.max_tokens) or self.max_tokens < 1:
            raise OptionError("max_tokens must be a whole number, 1 or more.")
        if self.timeout is not None and not (_is_finite(self.timeout) and self.timeout > 0):
            raise OptionError("timeout must be a number of seconds above 0.")
        if not (_is_finite(self.temperature) and self.temperature >= 0):
            raise OptionError("temperature must be a number, 0 or more.")
        if self.seed is not None and not is_integer(self.seed):
            raise OptionError("seed must be a whole number.")
        if self.on_budget not in get_args(OnBudget):
            raise OptionError("on_budget must be 'close' or 'cut'.")
        if not isinstance(self.loop_guard, bool):
            raise OptionError("loop_guard must be true or false.")
        for name in ("stop", "prefix"):
            object.__setattr__(self, name, _strings(name, getattr(self, name)))

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        refuse_unknown(options, [f.name for f in fields(cls)], "option")
        return cls(**{name: value for name, value in options.items() if value is not None})


def refuse_unknown(given: Mapping[Any, Any], known: list[str], kind: str) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise OptionError(f"Unknown {kind} {str(name)[:40]!r}. {hint}")


def _strings(name: str, given: object) -> tuple[str, ...]:
    strings = [given] if isinstance(given, str) else given
    if not isinstance(strings, list | tuple) or not all(isinstance(each, str) and each for each in strings):
        raise OptionError(f"{name} must be a string or a list of strings, none of them empty.")
    if len(strings) > MAX_STRINGS or sum(map(len, strings)) > MAX_STRING_CHARACTERS:
        raise OptionError(
            f"{name} takes at most {MAX_STRINGS} strings, with {MAX_STRING_CHARACTERS} characters in all."
        )
    if any("\ud800" <= char <= "\udfff" for each in strings for char in each):
        raise OptionError(f"{name} is not valid Unicode.")
    return tuple(strings)


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def _is_finite(value: object) -> bool:
    return abs(value) < 2**63 if is_integer(value) else isinstance(value, float) and math.isfinite(value)


@dataclass(frozen=True, slots=True)
class Token:
    """One token of an answer. `text` holds whole characters only, so it can lag behind `bytes`."""

    id: int
    bytes: bytes
    text: str
    forced: bool


@dataclass(frozen=True, slots=True)
class Usage:
    """What one job cost. See "Usage" in docs/python.md for the meaning of each count."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    forced_tokens: int = 0
    accepted_draft_tokens: int = 0
    rejected_draft_tokens: int = 0
    discarded_tokens: int = 0
    recomputed_tokens: int = 0
    thinking_tokens: int = 0
    forward_passes: int = 0
    queue_seconds: float = 0.0
    prefill_seconds: float = 0.0
    generate_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Result(Generic[T_co]):
    """One answer with its ledger. `value` raises exactly when `error` is set."""

    id: str | None
    text: str
    tokens: tuple[Token, ...] = field(repr=False)
    usage: Usage
    finish_reason: FinishReason
    shortened: list[str] = field(default_factory=list)
    drift: float | None = None
    confidence: Mapping[str, Any] | None = None
    _value: object = field(default=None, repr=False)
    _failure: HandrailError | None = field(default=None, repr=False, compare=False)

    @property
    def value(self) -> T_co:
        if self._failure is not None:
            raise self._failure.with_traceback(None)
        return cast(T_co, self._value)

    @property
    def error(self) -> str | None:
        return None if self._failure is None else str(self._failure)

    @property
    def token_ids(self) -> list[int]:
        return [token.id for token in self.tokens]
