"""Guessing an answer's next tokens, so that they can ride along with a pass.

A guess is kept only if it equals the token that is drawn anyway, so drafting never changes an answer. A right
guess would have been computed in any case, and saves a pass. A wrong one wastes its place in this pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from handrail.guide.guide import Guide

MAX_DRAFT_TOKENS = 24
#: A place with more options than this gets no guess for each.
_MAX_OPTIONS = 6
_LONGEST_MATCH = 16
# A copy whose last n tokens match goes on with a chance of about n / (n + this).
_DOUBT, _DOUBT_OF_PREDICTION = 2.5, 0.3


@dataclass(frozen=True, slots=True)
class Market:
    """All in units of what one token costs in a large pass."""

    #: What it is worth to spare this job a pass.
    reward: float
    #: The tokens that the pass can still take at a low price, because it waits for the weights anyway.
    cheap_tokens: int
    most_tokens: int

    def pays(self, chance: float, first: int, count: int = 1) -> bool:
        """Whether to add `count` tokens after `first` others, which spare a pass with this chance."""
        price = sum(0.3 if n < self.cheap_tokens else 1 for n in range(first, first + count))
        return first + count <= self.most_tokens and chance * self.reward > (1 - chance) * price


class Drafter:
    """One job's guesses and their count."""

    def __init__(self, prediction: Sequence[int] = ()) -> None:
        self.accepted = 0
        self.rejected = 0
        self._misses = 0
        # A character for each token, to search at the speed of `str.rfind`.
        self._history = ""
        self._prediction = _START + "".join(map(chr, prediction))

    def settle(self, proposed: int, kept: int, unchanged_tokens: int) -> None:
        self.accepted += kept
        self.rejected += proposed - kept
        self._misses = 0 if kept else self._misses + bool(proposed)
        self._history = self._history[:unchanged_tokens]

    def branches(
        self, tokens: Sequence[int], written: int, guide: Guide | None, market: Market
    ) -> list[list[int]]:
        """Runs that could follow `tokens`, and start differently. The last `written` are the answer."""
        copied = self._copied(tokens, written, market)
        copied = copied[: guide.lookahead.legal_run(copied)] if guide and copied else copied
        if copied or guide is None or not market.pays(1 / 2, 0):
            return [copied] if copied else []
        options, chosen = guide.lookahead.options(_MAX_OPTIONS), list[list[int]]()
        for option in sorted(filter(None, options), key=len):
            if market.pays(1 / len(options), sum(map(len, chosen)), len(option)):
                chosen.append(option)
        return chosen

    def _copied(self, tokens: Sequence[int], written: int, market: Market) -> list[int]:
        """What followed the longest copy of the last tokens, in the prediction or the job's own text."""
        history = self._history = self._history + "".join(map(chr, tokens[len(self._history) :]))
        answer = (_START + history[len(history) - written :])[-_LONGEST_MATCH:]
        matched, end = _longest_copy(answer, self._prediction[:-1], near=written)
        following, doubt = self._prediction[end : end + MAX_DRAFT_TOKENS], _DOUBT_OF_PREDICTION
        if not matched or (matched == 1 and written):
            matched, end = _longest_copy(history[-_LONGEST_MATCH:], history[:-1])
            # A copy that runs up to the present is a loop, and is guessed to go round again.
            following, doubt = history[end : end + MAX_DRAFT_TOKENS] * MAX_DRAFT_TOKENS, _DOUBT
        chance, count = 1.0, 0
        while matched and count < min(len(following), MAX_DRAFT_TOKENS):
            chance *= (matched + count) / (matched + count + doubt + self._misses / 4)
            if not market.pays(chance, count):
                break
            count += 1
        return list(map(ord, following[:count]))


_START = chr(0x10FFFF)


def _longest_copy(end_of_text: str, source: str, near: int | None = None) -> tuple[int, int]:
    """(its length, where it ends). Of several, the last, or the first from a little before `near`."""
    matched, end = 0, 0
    for length in range(1, len(end_of_text) + 1):
        ahead = -1 if near is None else source.find(end_of_text[-length:], max(0, near - length))
        if (found := source.rfind(end_of_text[-length:]) if ahead < 0 else ahead) < 0:
            break
        matched, end = length, found + length
    return matched, end
