"""What the grammar says about the next few tokens, for speculative decoding. Nothing here changes state."""

import contextlib

import numpy as np
from numpy.typing import NDArray

from handrail.constraints.matcher import Matcher
from handrail.errors import GenerationError
from handrail.guide.lexicon import Lexicon


class Lookahead:
    """An error of the matcher is left for the next real step to raise."""

    def __init__(self, matcher: Matcher | None, lexicon: Lexicon) -> None:
        self._matcher, self._lexicon = matcher, lexicon

    def legal_run(self, tokens: list[int]) -> int:
        return self._matcher.legal_run(tokens) if self._matcher else len(tokens)

    def options(self, most: int) -> list[list[int]]:
        """If few tokens are legal, each with those that it forces. Empty for one that ends the answer."""
        matcher, pieces = self._matcher, self._lexicon.pieces
        if matcher is None or matcher.legal_run(self._lexicon.spell(b"~") or []):  # In free text.
            return []
        with contextlib.suppress(GenerationError):
            if len(legal := np.flatnonzero(matcher.mask()).tolist()) <= 8 * most:
                # Of " t", " tr" and " true", a model writes the longest.
                texts = {pieces[id_] for id_ in legal}
                whole = [id_ for id_ in legal if sum(text.startswith(pieces[id_]) for text in texts) == 1]
                return [self._with_forced([], id_) for id_ in whole] if len(whole) <= most else []
        return []

    def after(self, draft: list[int], token: int, logits: NDArray[np.float32]) -> list[int]:
        """`token` after `draft`, or else the best legal one, and those that it forces. Empty at the end."""
        if self._matcher is None:
            return [token]
        with contextlib.suppress(GenerationError):
            if self._matcher.legal_run([*draft, token]) <= len(draft):
                token = int(np.where(self._matcher.after(draft).mask(), logits, -np.inf).argmax())
            return self._with_forced(draft, token)
        return []

    def _with_forced(self, draft: list[int], token: int) -> list[int]:
        assert self._matcher is not None
        ahead = self._matcher.after([*draft, token])
        forced = ahead.forced()
        return [] if (ahead.after(forced) if forced else ahead).finished else [token, *forced]
