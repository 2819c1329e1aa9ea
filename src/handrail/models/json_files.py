"""Reading the JSON files that describe a model or an adapter."""

import json
from pathlib import Path
from typing import Any, TypeVar

from handrail.errors import ModelError, first_line

T = TypeVar("T")


def read_object(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(file, first_line(error)) from None
    if not isinstance(content, dict):
        raise damaged(file, "it is not a JSON object")
    return content


def checked(kind: type[T], content: dict[str, Any], file: Path) -> T:
    """The dataclass `kind`, from the keys of `content` that it has fields for."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ModelError(f"{file} has no usable {fault['loc'][0]} ({fault['msg']}). Correct it.") from None


def damaged(file: Path, reason: str) -> ModelError:
    return ModelError(f"Cannot read {file} ({reason}). Delete it and get it again.")
