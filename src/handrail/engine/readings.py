"""How the model took the constraint at one token."""

import math
from dataclasses import dataclass

from handrail.guide.snapshot import MaskSnapshot
from handrail.sampling.logprobs import FLOOR, log_softmax, log_sum
from handrail.types import Floats


@dataclass(frozen=True, slots=True)
class Reading:
    #: Logarithms: of the chance of all legal tokens, and of this token's part in that, if it was drawn.
    log_mass: float
    log_share: float
    #: The model's likeliest token and its log-probability, if that one was not to be had.
    wanted: tuple[int, float] | None = None

    @property
    def mass(self) -> float:
        return math.exp(self.log_mass)


def read(logits: Floats, snapshot: MaskSnapshot | None, token: int, *, forced: bool) -> Reading:
    """Without a snapshot, every token was legal."""
    logprobs = log_softmax(logits)
    if snapshot is None:
        return Reading(0, max(FLOOR, float(logprobs[token])))
    legal, best = snapshot.legal(logprobs), int(logits.argmax())
    legal[token] = True
    mass = min(0.0, max(FLOOR, log_sum(logprobs[legal])))
    share = 0.0 if forced else min(0.0, max(FLOOR, float(logprobs[token]) - mass))
    overruled = best != token and (forced or not legal[best])
    return Reading(mass, share, (best, float(logprobs[best])) if overruled else None)
