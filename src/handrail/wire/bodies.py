"""What must hold for any JSON that a client sends."""

import math
from typing import Any

from handrail.wire.errors import WireError

MAX_DEPTH = 128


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
