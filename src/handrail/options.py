"""The options of a question, and their checks. Those that need a vocabulary are checked in `sampling`."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias, TypedDict, TypeGuard, get_args

from handrail.errors import OptionError

OnBudget: TypeAlias = Literal["close", "cut"]
LogprobsMode: TypeAlias = Literal["model", "sampled"]
#: (the answer's ids so far, a float32 array of logits) to new logits, or None after a change in place.
LogitsProcessor: TypeAlias = Callable[[Sequence[int], Any], Any]

DEFAULT_MAX_TOKENS = 512
#: For each of `stop`, `prefix` and `banned_strings`.
MAX_STRINGS, MAX_STRING_CHARACTERS = 256, 20_000
#: For one banned string, or one text in `logit_bias`.
MAX_PHRASE_CHARACTERS = 200
MAX_BIASED_TEXTS = 1024
MAX_ALTERNATIVES = 20
MAX_PREDICTION_CHARACTERS = 200_000
MAX_SAMPLES = 1024
MAX_PARTICLES = 256
#: What `careful` turns on: the combination that scored best in docs/accuracy.md.
CAREFUL: dict[str, Any] = {"whole_options": True, "grounded": True}
#: A bias this low is a ban.
BAN = -100


class SingleOptions(TypedDict, total=False):
    """The keyword options of a question with one answer. None stands for the default."""

    max_tokens: int | None
    min_tokens: int | None
    think: int | None
    timeout: float | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_ids: Sequence[int] | None
    ignore_eos: bool | None
    prefix: str | Sequence[str] | None
    logit_bias: Mapping[Any, float] | None
    banned_strings: str | Sequence[str] | None
    logits_processor: LogitsProcessor | None
    token_healing: bool | None
    logprobs: int | None
    logprobs_mode: LogprobsMode | None
    prompt_logprobs: int | None
    on_budget: OnBudget | None
    loop_guard: bool | None
    prediction: str | None
    parallel_fields: bool | None
    confidence: bool | None
    particles: int | None
    whole_options: bool | None
    describe_schema: bool | None
    grounded: bool | None
    careful: bool | None


class Options(SingleOptions, total=False):
    n: int | None


# Each option's least and greatest value.
_WHOLE = {
    "min_tokens": (0, math.inf),
    "think": (0, math.inf),
    "top_k": (0, math.inf),
    "n": (1, MAX_SAMPLES),
    "particles": (1, MAX_PARTICLES),
    "logprobs": (0, MAX_ALTERNATIVES),
    "prompt_logprobs": (0, MAX_ALTERNATIVES),
}
_REAL = {
    "temperature": (0, math.inf),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "typical_p": (0, 1),
    "repetition_penalty": (0.01, 100),
    "frequency_penalty": (-100, 100),
    "presence_penalty": (-100, 100),
}


@dataclass(frozen=True, slots=True)
class SamplingParams:
    """`Options`, checked and with the defaults filled in."""

    max_tokens: int = DEFAULT_MAX_TOKENS
    min_tokens: int = 0
    think: int | None = None
    timeout: float | None = None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    typical_p: float = 1.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    seed: int | None = None
    n: int = 1
    stop: tuple[str, ...] = ()
    stop_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    prefix: tuple[str, ...] = ()
    logit_bias: Mapping[int | str, float] = field(default_factory=dict)
    banned_strings: tuple[str, ...] = ()
    logits_processor: LogitsProcessor | None = None
    token_healing: bool = False
    logprobs: int | None = None
    logprobs_mode: LogprobsMode = "model"
    prompt_logprobs: int | None = None
    on_budget: OnBudget = "close"
    loop_guard: bool = True
    prediction: str | None = None
    parallel_fields: bool = False
    confidence: bool = False
    particles: int = 1
    whole_options: bool = False
    describe_schema: bool = False
    grounded: bool = False
    careful: bool = False

    def __post_init__(self) -> None:
        tidied: dict[str, Any] = {"logit_bias": _bias(self.logit_bias), "stop_ids": _ids(self.stop_ids)}
        for name in ("stop", "prefix", "banned_strings"):
            tidied[name] = _strings(name, getattr(self, name))
        for name in ("logprobs", "prompt_logprobs"):
            if isinstance(wanted := getattr(self, name), bool):
                tidied[name] = 0 if wanted else None
        for name, value in tidied.items():
            object.__setattr__(self, name, value)
        self._check_numbers()
        for name, kind in (("on_budget", OnBudget), ("logprobs_mode", LogprobsMode)):
            if getattr(self, name) not in get_args(kind):
                raise OptionError(f"{name} must be {' or '.join(map(repr, get_args(kind)))}.")
        for name in (each.name for each in fields(self) if each.type is bool):
            if not isinstance(getattr(self, name), bool):
                raise OptionError(f"{name} must be true or false.")
        if self.parallel_fields and (self.think or self.token_healing):
            raise OptionError("parallel_fields cannot go with think or token_healing.")
        if (
            self.logprobs is not None
            and self.logprobs_mode == "sampled"
            and (self.particles > 1 or self.whole_options or self.grounded)
        ):
            raise OptionError(
                "With particles, whole_options, grounded or careful, logprobs_mode must be 'model'."
            )
        if (text := self.prediction) is not None and not (
            isinstance(text, str) and len(text) <= MAX_PREDICTION_CHARACTERS and _is_unicode(text)
        ):
            raise OptionError(f"prediction must be a text of at most {MAX_PREDICTION_CHARACTERS} characters.")
        if not (self.logits_processor is None or callable(self.logits_processor)):
            raise OptionError("logits_processor must be a Python function of (token_ids, logits).")
        if any(len(phrase) > MAX_PHRASE_CHARACTERS for phrase in self.banned_strings):
            raise OptionError(f"Each of banned_strings may have at most {MAX_PHRASE_CHARACTERS} characters.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "SamplingParams":
        refuse_unknown(options, [f.name for f in fields(cls)], "option")
        given = {name: _plain(value) for name, value in options.items() if value is not None}
        if given.get("particles", 1) != 1:
            given.setdefault("temperature", 1.0)
        return cls(**(CAREFUL if given.get("careful") is True else {}) | given)

    def _check_numbers(self) -> None:
        if not is_integer(self.max_tokens) or self.max_tokens < (self.prompt_logprobs is None):
            raise OptionError("max_tokens must be a whole number, 1 or more.")
        if self.timeout is not None and not (_is_finite(self.timeout) and self.timeout > 0):
            raise OptionError("timeout must be a number of seconds above 0.")
        if self.seed is not None and not is_integer(self.seed):
            raise OptionError("seed must be a whole number.")
        for ranges, fits, kind in ((_WHOLE, is_integer, "a whole number"), (_REAL, _is_finite, "a number")):
            for name, (least, most) in ranges.items():
                if (value := getattr(self, name)) is not None and not (
                    fits(value) and least <= value <= most
                ):
                    span = f", {least} or more" if most == math.inf else f" from {least} to {most}"
                    raise OptionError(f"{name} must be {kind}{span}.")
        if self.think and self.token_healing:
            raise OptionError("token_healing continues the prompt, so it cannot go with think.")
        if self.min_tokens > self.max_tokens:
            raise OptionError(f"min_tokens is above max_tokens, which is {self.max_tokens}.")


def refuse_unknown(given: Mapping[Any, Any], known: list[str], kind: str) -> None:
    for name in given:
        if name not in known:
            close = get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Known: {', '.join(known)}."
            raise OptionError(f"Unknown {kind} {str(name)[:40]!r}. {hint}")


def bias_from_json(bias: Any) -> Any:
    """JSON has only strings as keys, so there a whole number in quotes is an id."""
    if not isinstance(bias, Mapping):
        return bias
    return {int(key) if _spells_an_id(key) else key: value for key, value in bias.items()}


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def _plain(value: Any) -> Any:
    """A NumPy scalar, as Python's own."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return value
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _spells_an_id(key: object) -> bool:
    return isinstance(key, str) and key.isascii() and key.removeprefix("-").isdigit() and len(key) <= 100


def _is_id(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)  # NumPy's integers too.


def _is_finite(value: object) -> bool:
    return abs(value) < 2**63 if is_integer(value) else isinstance(value, float) and math.isfinite(value)


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= char <= "\udfff" for char in text)


def _strings(name: str, given: object) -> tuple[str, ...]:
    strings = [given] if isinstance(given, str) else given
    if not isinstance(strings, list | tuple) or not all(isinstance(each, str) and each for each in strings):
        raise OptionError(f"{name} must be a string or a list of strings, none of them empty.")
    if len(strings) > MAX_STRINGS or sum(map(len, strings)) > MAX_STRING_CHARACTERS:
        raise OptionError(
            f"{name} takes at most {MAX_STRINGS} strings, with {MAX_STRING_CHARACTERS} characters in all."
        )
    if not all(map(_is_unicode, strings)):
        raise OptionError(f"{name} is not valid Unicode.")
    return tuple(strings)


def _ids(given: object) -> tuple[int, ...]:
    if not isinstance(given, list | tuple | set | frozenset) or not all(map(_is_id, given)):
        raise OptionError("stop_ids must be a list of token ids.")
    return tuple(map(int, given))


def _bias(given: object) -> dict[int | str, float]:
    if not isinstance(given, Mapping):
        raise OptionError("logit_bias must map token ids or texts to numbers.")
    if sum(isinstance(key, str) for key in given) > MAX_BIASED_TEXTS:
        raise OptionError(f"logit_bias takes at most {MAX_BIASED_TEXTS} texts. Give token ids instead.")
    given = {key: _plain(value) for key, value in given.items()}
    for key, value in given.items():
        is_text = isinstance(key, str) and 0 < len(key) <= MAX_PHRASE_CHARACTERS and _is_unicode(key)
        if not (is_text or _is_id(key)):
            raise OptionError(
                f"A key of logit_bias is a token id, or a text of 1 to {MAX_PHRASE_CHARACTERS} characters."
            )
        if not ((_is_finite(value) and abs(value) <= -BAN) or value == -math.inf):
            raise OptionError(f"A value of logit_bias is a number from {BAN}, which bans, to {-BAN}.")
    return {key if isinstance(key, str) else int(key): max(BAN, value) for key, value in given.items()}
