"""What the grammar says about the next few tokens, for guessing them. Nothing here changes an answer."""

import contextlib

import numpy as np
from numpy.typing import NDArray

from handrail.constraints.lexicon import Lexicon
from handrail.constraints.matcher import Matcher
from handrail.errors import GenerationError


class Lookahead:
    """An error of the matcher is left for the next real step to raise."""

    def __init__(self, matcher: Matcher | None, lexicon: Lexicon) -> None:
        self._matcher, self._lexicon = matcher, lexicon

    def legal_run(self, tokens: list[int]) -> int:
        return self._matcher.legal_run(tokens) if self._matcher else len(tokens)

    def options(self, most: int) -> list[list[int]]:
        """If there are few, each with the tokens that it forces. One that ends the answer is empty."""
        matcher, pieces = self._matcher, self._lexicon.pieces
        if matcher is None or matcher.legal_run(self._lexicon.spell(b"~") or []):  # In free text.
            return []
        with contextlib.suppress(GenerationError):
            if len(legal := np.flatnonzero(matcher.mask()).tolist()) <= 8 * most:
                # Of " t", " tr" and " true", a model writes the longest.
                texts = {pieces[id_] for id_ in legal}
                whole = [id_ for id_ in legal if sum(text.startswith(pieces[id_]) for text in texts) == 1]
                return [self._carried_on([], id_) for id_ in whole] if len(whole) <= most else []
        return []

    def after(self, guessed: list[int], token: int, logits: NDArray[np.float32]) -> list[int]:
        """The token, or else the best legal one, and what that forces. Empty if the answer ends with it."""
        if self._matcher is None:
            return [token]
        with contextlib.suppress(GenerationError):
            if self._matcher.legal_run([*guessed, token]) <= len(guessed):
                token = int(np.where(self._matcher.after(guessed).mask(), logits, -np.inf).argmax())
            return self._carried_on(guessed, token)
        return []

    def _carried_on(self, guessed: list[int], token: int) -> list[int]:
        assert self._matcher is not None
        ahead = self._matcher.after([*guessed, token])
        forced = ahead.forced()
        return [] if (ahead.after(forced) if forced else ahead).finished else [token, *forced]
