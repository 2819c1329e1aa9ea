"""The token mask at one position, kept until its logits arrive, which for a forced token is a pass later."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handrail.constraints.position import Lock, Position, is_dead_end
from handrail.guide.lexicon import Lexicon

# llguidance's mask may allow too much, so its likeliest tokens are checked exactly: down to this share of
# the legal probability, and at most so many.
_CHECKED_SHARE, _MOST_CHECKED = 1e-3, 32


@dataclass(frozen=True, slots=True)
class MaskSnapshot:
    position: Position
    #: The mask, eight tokens to a byte.
    packed: NDArray[np.uint8]
    #: Under token healing, how many bytes of a token here belong to the prompt.
    healed_bytes: int
    stop_ids: frozenset[int]
    lexicon: Lexicon
    lock: Lock

    def legal(self, logprobs: NDArray[np.float64]) -> NDArray[np.bool_]:
        mask: NDArray[np.bool_] = np.unpackbits(self.packed, count=len(logprobs)).view(bool)
        mask &= logprobs > -np.inf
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
                data, stops = self.lexicon.pieces[ids[n]][self.healed_bytes :], ids[n] in self.stop_ids
                if not self.position.complete if stops else is_dead_end(self.position.feed(data)):
                    mask[ids[n]], total = False, total - weights[n]
        return mask
