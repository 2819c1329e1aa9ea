"""Guessing an answer's next tokens from the text before it: answers often quote their prompt.

A pass of few tokens costs mostly the reading of the weights, so guesses can ride along cheaply. One is
kept only if it equals the token that is drawn anyway, so drafting never changes an answer.
"""

from collections.abc import Sequence

#: Drafts are added only until a pass has this many tokens. Beyond that, every token has its price.
DRAFT_PASS_TOKENS = 12


class Drafter:
    def __init__(self) -> None:
        self.accepted = 0
        self.rejected = 0
        self._history = ""  # A character for each token, to search at the speed of `str.rfind`.

    def settle(self, proposed: int, kept: int, unchanged_tokens: int) -> None:
        self.accepted += kept
        self.rejected += proposed - kept
        self._history = self._history[:unchanged_tokens]

    def propose(self, tokens: Sequence[int], most: int) -> list[int]:
        """What followed the longest earlier copy of the last tokens. The longer the copy, the more."""
        history = self._history = self._history + "".join(map(chr, tokens[len(self._history) :]))
        paying = self.rejected <= 4 * self.accepted + 8
        matched, end = 0, 0
        for length in range(2 if paying else 4, min(DRAFT_PASS_TOKENS, len(history))):
            found = history.rfind(history[-length:], 0, len(history) - 1)
            if found < 0:
                break
            matched, end = length, found + length
        # A copy that runs up to the present is a loop, and is guessed to go round again.
        following = history[end : end + DRAFT_PASS_TOKENS] * DRAFT_PASS_TOKENS
        return list(map(ord, following[: max(0, min(matched, most))]))
