"""Validation of request bodies."""

import math
from typing import Any

from pydantic import ValidationError

from handrail.wire.errors import WireError, from_validation
from handrail.wire.requests import Body

MAX_DEPTH = 128


def validated(kind: type[Body], data: Any) -> Body:
    check_data(data)
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise from_validation(error) from None


def check_data(data: Any) -> None:
    level = [data]
    for _ in range(MAX_DEPTH):
        inner: list[Any] = []
        for each in level:
            if isinstance(each, dict):
                inner += [*each, *each.values()]
            elif isinstance(each, list):
                inner += each
            elif isinstance(each, float) and not math.isfinite(each):
                raise WireError("The body has a number that is too large.")
            elif isinstance(each, str) and not each.isascii():
                try:
                    each.encode()
                except UnicodeEncodeError:
                    raise WireError(
                        "The body has text that is not valid Unicode: half a surrogate pair."
                    ) from None
        if not (level := inner):
            return
    raise WireError(f"The body is nested more than {MAX_DEPTH} levels deep.")
