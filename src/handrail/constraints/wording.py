"""A constraint in plain words, for the prompt. The model never sees the grammar."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

from handrail.constraints.compiler import Constraint
from handrail.constraints.forms import Choice, Regex

#: A longer description is cut at the end of a line.
MAX_DESCRIPTION_CHARACTERS = 8000
_MOST_OPTIONS, _DEEPEST = 64, 6
_KINDS = {"string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false"}


def describe(constraint: Constraint[Any]) -> str:
    """Empty for a grammar, which has no plain words."""
    form, schema = constraint._compiled.form, constraint._compiled.schema
    if isinstance(form, Choice):
        lines = iter([f"Answer with exactly one of: {_listed(list(form.options))}"])
    elif isinstance(form, Regex):
        lines = iter([f"Answer with text that matches this pattern: {form.pattern}"])
    else:
        lines = _Describer(schema.documents.root).lines() if schema else iter([])
    text = ""
    for line in lines:
        if len(text) + len(line) > MAX_DESCRIPTION_CHARACTERS:
            break
        text += line + "\n"
    return text.rstrip()


class _Describer:
    def __init__(self, root: Any) -> None:
        self._root = root

    def lines(self) -> Iterator[str]:
        forms = self._forms(self._root)
        yield f"Answer in JSON, with {self._kind(forms)}{_note(forms)}"
        yield from self._members(forms, ())

    def _forms(self, schema: Any) -> list[dict[str, Any]]:
        """The schema, with those that it refers to or offers as alternatives."""
        forms = [schema] if isinstance(schema, dict) else []
        for form in islice(forms, _MOST_OPTIONS):  # It grows.
            parts = [each for key in ("allOf", "anyOf", "oneOf") for each in _as_list(form.get(key))]
            for part in (self._target(form.get("$ref")), *parts):
                if isinstance(part, dict) and all(part is not known for known in forms[:_MOST_OPTIONS]):
                    forms.append(part)
        return forms[:_MOST_OPTIONS]

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not reference.startswith("#"):
            return None
        target = self._root
        for key in unquote(reference).split("/")[1:]:
            target = (
                target.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            )
        return target

    def _kind(self, forms: list[dict[str, Any]], *, nested: bool = False) -> str:
        kinds = []
        for form in forms:
            if "enum" in form or "const" in form:
                options = [form["const"]] if "const" in form else form["enum"]
                kinds.append("one of " * (len(options) > 1) + _listed(options))
                continue
            for name in _as_list(form.get("type", "object" if "properties" in form else None)):
                if name == "array":
                    items = [] if nested else self._forms(form.get("items"))
                    kinds.append(
                        "a list" + f" where each item is {self._kind(items, nested=True)}" * bool(items)
                    )
                elif name == "object":
                    kinds.append("an object" + " that has these fields" * bool(form.get("properties")))
                else:
                    kinds.append(_KINDS.get(str(name), str(name)) + ("" if name == "null" else _bounds(form)))
        return " or ".join(sorted(dict.fromkeys(kinds), key=lambda kind: kind == "null")) or "any value"

    def _members(self, forms: list[dict[str, Any]], above: tuple[int, ...]) -> Iterator[str]:
        items = [each for form in forms for each in self._forms(form.get("items"))]
        for form in [*forms, *items]:
            if id(form) in above or len(above) >= _DEEPEST or not isinstance(form.get("properties"), dict):
                continue
            for key, schema in form["properties"].items():
                if schema is not False:
                    inner, optional = self._forms(schema), key not in _as_list(form.get("required"))
                    name = f"{'  ' * len(above)}- {key}{' (optional)' * optional}"
                    yield f"{name}: {self._kind(inner)}{_note(inner)}"
                    yield from self._members(inner, (*above, id(form)))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _listed(options: list[Any]) -> str:
    shown = ", ".join(json.dumps(option, ensure_ascii=False) for option in options[:_MOST_OPTIONS])
    return shown + f" and {len(options) - _MOST_OPTIONS} more" * (len(options) > _MOST_OPTIONS)


def _bounds(form: dict[str, Any]) -> str:
    words = {"minimum": "from", "maximum": "up to", "format": "in the format", "pattern": "that matches"}
    return "".join(f" {word} {form[key]}" for key, word in words.items() if key in form)


def _note(forms: list[dict[str, Any]]) -> str:
    notes = (" ".join(text.split()) for form in forms if isinstance(text := form.get("description"), str))
    return next((f". {note}" for note in notes if note), "")
