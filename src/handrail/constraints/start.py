"""What a job needs from its constraint and its options."""

import threading
from typing import Any

from handrail.constraints.compiler import Constraint
from handrail.constraints.guide import Guide
from handrail.constraints.lexicon import Lexicon
from handrail.constraints.matcher import Matcher
from handrail.constraints.position import Position, Prefixed
from handrail.errors import ConstraintError
from handrail.text.stops import Stops
from handrail.types import Settings


def guide_for(
    constraint: Constraint[Any] | None, settings: Settings, budget: int, lexicon: Lexicon
) -> Guide | None:
    """None for free text. Raises `ConstraintError` if no valid answer can be given."""
    prefixes = [prefix.encode() for prefix in settings.prefix]
    close, guard = settings.on_budget == "close", settings.loop_guard
    if constraint is None:
        start = Prefixed(Position(), prefixes)
        return (
            Guide(start, None, lexicon, threading.RLock(), budget, close=close, guard=False)
            if prefixes
            else None
        )
    compiled = constraint._compiled
    possible = [prefix for prefix in prefixes if compiled.replay(prefix)[0] == len(prefix)]
    if prefixes and not possible:
        raise ConstraintError("No valid answer starts with any of the prefixes.")
    position = Prefixed(compiled.start(), possible) if possible else compiled.start()
    return Guide(
        position,
        Matcher(compiled.lark, lexicon.inner),
        lexicon,
        compiled.lock,
        budget,
        close=close,
        guard=guard,
    )


def stops_for(constraint: Constraint[Any] | None, settings: Settings) -> Stops | None:
    """A stop string ends an answer only where the text before it is valid. Elsewhere it is plain text."""

    def may_end(text: bytes) -> bool:
        if settings.prefix and not text.startswith(tuple(prefix.encode() for prefix in settings.prefix)):
            return False
        return constraint is None or constraint.accepts(text.decode(errors="replace"))

    return Stops(settings.stop, may_end) if settings.stop else None
