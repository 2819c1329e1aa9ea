"""Questions as files give them, and their answers as rows."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from handrail.api.ask import Ask
from handrail.api.model import Model
from handrail.api.results import refusal
from handrail.constraints.compiler import compile
from handrail.constraints.forms import Choice, Grammar, Regex
from handrail.errors import ConstraintError, InputError
from handrail.options import Options, Settings, is_integer, refuse_unknown
from handrail.text.prompts import require_text
from handrail.types import Result

_CONSTRAINTS = ("schema", "regex", "choice", "grammar")
_OPTIONS = list(Options.__annotations__)


@dataclass(frozen=True, slots=True)
class Question:
    id: str | int
    #: The question, or why it cannot be asked.
    ask: Ask[Any] | InputError
    system: str | None = None


def parse_questions(data: Any, options: Mapping[str, Any], system: str | None = None) -> list[Question]:
    """A list of questions, or an object with `questions` and defaults for them.

    A question's own settings win over `options` and `system`, and those win over the file's defaults.
    """
    if isinstance(data, dict):
        refuse_unknown(data, ["questions", "system", "options", *_OPTIONS], "key")
        options = {**_options(data), **options}
        system = data.get("system") if system is None else system
        data = data.get("questions")
    Settings.of(options)
    if not isinstance(data, list) or not data:
        raise InputError("There are no questions. Give a list of them, each with a 'prompt'.")
    questions: list[Question] = []
    seen = set()
    for number, entry in enumerate(data, 1):
        entry = {"prompt": entry} if isinstance(entry, str) else entry
        id_: str | int = f"q{number}"
        try:
            if not isinstance(entry, dict):
                raise InputError("A question is an object with a 'prompt', or just the prompt's text.")
            id_ = id_ if entry.get("id") is None else checked_id(entry["id"])
            if id_ in seen:
                raise InputError("An earlier question has the same id.")
            seen.add(id_)
            questions.append(Question(id_, _ask(entry, options), _system(entry.get("system", system))))
        except InputError as error:
            questions.append(Question(id_, error))
    return questions


def checked_id(value: Any) -> str | int:
    if not (isinstance(value, str) or is_integer(value)):
        raise InputError("An id must be a string or a whole number.")
    return value


def answer(model: Model, text: str, questions: list[Question]) -> list[Result[Any]]:
    """Questions with the same system prompt share their start, so they are asked together."""
    results = {n: refusal(None, q.ask) for n, q in enumerate(questions) if isinstance(q.ask, InputError)}
    for system in dict.fromkeys(question.system for question in questions):
        asks = {n: q.ask for n, q in enumerate(questions) if isinstance(q.ask, Ask) and q.system == system}
        results.update(zip(asks, model.context(text, system=system).ask_all(asks.values()), strict=True))
    return [results[n] for n in range(len(questions))]


def answer_row(id: str | int | None, result: Result[Any]) -> dict[str, Any]:
    return {
        "id": id,
        "value": None if result.error else result.value,
        "finish_reason": result.finish_reason,
        "shortened": result.shortened,
        "usage": {name: round(value, 4) for name, value in asdict(result.usage).items()},
        "error": result.error,
    }


def record_row(id: str | int | None, questions: list[Question], results: list[Result[Any]]) -> dict[str, Any]:
    return {"id": id, "answers": [answer_row(q.id, r) for q, r in zip(questions, results, strict=True)]}


def json_line(row: Any) -> str:
    """Characters that a terminal acts on, or that some readers take for a line break, are escaped."""
    return json.dumps(row, ensure_ascii=False).translate(_ESCAPES) + "\n"


_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029, *range(0xD800, 0xE000))}


def constraint_of(entry: Mapping[str, Any]) -> object:
    given = [name for name in _CONSTRAINTS if entry.get(name) is not None]
    if len(given) > 1:
        raise InputError(f"A question takes one constraint, but has both {given[0]} and {given[1]}.")
    if not given:
        return None
    kind, value = given[0], entry[given[0]]
    if kind == "schema":
        if not isinstance(value, dict | bool):
            raise ConstraintError("The schema is malformed at its root: it must be an object.", "")
        return value
    if kind == "choice":
        return Choice(value)
    if not isinstance(value, str):
        raise ConstraintError(f"The {kind} must be a string.")
    return Regex(value) if kind == "regex" else Grammar(value)


def _ask(entry: Mapping[str, Any], options: Mapping[str, Any]) -> Ask[Any]:
    refuse_unknown(
        entry, ["id", "prompt", "system", "options", "gold", "documents", *_CONSTRAINTS, *_OPTIONS], "key"
    )
    if "prompt" not in entry:
        raise InputError("The question has no 'prompt'.")
    constraint = constraint_of(entry)
    if constraint is not None and entry.get("documents"):
        constraint = compile(constraint, documents=entry["documents"])
    return Ask(entry["prompt"], constraint, **{**options, **_options(entry)})


def _options(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Options stand beside the prompt, or together under `options`."""
    nested = entry.get("options") or {}
    if not isinstance(nested, dict):
        raise InputError("'options' must be an object, such as {max_tokens: 64}. For a list, use 'choice'.")
    refuse_unknown(nested, _OPTIONS, "option")
    return {**nested, **{name: entry[name] for name in _OPTIONS if name in entry}}


def _system(value: Any) -> str | None:
    if value is not None:
        require_text(value, "The system prompt", may_be_blank=True)
    return value or None
