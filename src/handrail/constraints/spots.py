"""What was legal at one place in an answer, kept until the model's chances for that place are known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handrail.constraints.lexicon import Lexicon
from handrail.constraints.position import Lock, Position

# A mask may allow too much. Its heaviest tokens are checked in full: down to this share, and so many.
_CHECKED_SHARE, _MOST_CHECKED = 1e-3, 32


@dataclass(frozen=True, slots=True)
class Spot:
    position: Position
    #: The mask, eight tokens to a byte.
    packed: NDArray[np.uint8]
    #: How many bytes of a token here give the prompt its end back.
    healed_bytes: int
    stop_ids: frozenset[int]
    lexicon: Lexicon
    lock: Lock

    def legal(self, logprobs: NDArray[np.float64]) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = np.unpackbits(self.packed, count=len(logprobs)).view(bool) & (
            logprobs > -np.inf
        )
        ids = np.flatnonzero(mask)
        if not len(ids):
            return mask
        weights = np.exp(logprobs[ids] - logprobs[ids].max())
        heavy = np.flatnonzero(weights > 1e-9)
        heavy = heavy[np.argsort(-weights[heavy], kind="stable")[:_MOST_CHECKED]]
        total = weights.sum()
        with self.lock:
            for n in heavy:
                if weights[n] < _CHECKED_SHARE * total:
                    break
                if self._refuses(int(ids[n])):
                    mask[ids[n]], total = False, total - weights[n]
        return mask

    def _refuses(self, token: int) -> bool:
        if token in self.stop_ids:
            return not self.position.complete
        after = self.position.feed(self.lexicon.pieces[token][self.healed_bytes :])
        return after is None or (after.decisive and after.ending() is None)
