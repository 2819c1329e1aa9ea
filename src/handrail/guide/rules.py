"""A guide's params for one answer, and its verdicts on a token."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass


class NoAnswerError(Exception):
    """The options rule out every valid answer."""


class Verdict(enum.Enum):
    TAKEN = enum.auto()
    ILLEGAL = enum.auto()
    TOO_LONG = enum.auto()
    LOOP = enum.auto()
    #: The token would complete a banned phrase, so the start of that phrase was rolled back.
    REWOUND = enum.auto()


@dataclass(frozen=True, slots=True)
class Rules:
    budget: int
    #: Whether to close the answer validly as the budget runs out, instead of cutting it off.
    closes: bool
    ends_loops: bool
    #: Tokens that end the answer where it is complete.
    stop_ids: frozenset[int]
    #: Token healing: the token taken off the prompt. The answer's first token must start with its bytes.
    healed_id: int | None = None
    #: Whether to keep a `MaskSnapshot` before each token.
    keeps_snapshots: bool = False
    #: Tokens that hold a whole banned phrase.
    banned_phrase_ids: Sequence[int] = ()
