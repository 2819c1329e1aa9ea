"""How far the mask pushed the model at one token."""

from dataclasses import dataclass

from handrail.guide.snapshot import MaskSnapshot
from handrail.sampling.logprobs import FLOOR, log_softmax, log_sum
from handrail.types import Floats


@dataclass(frozen=True, slots=True)
class MaskStats:
    #: The log-probability of all legal tokens together, and of this token among them (0 if it was forced).
    log_mass: float
    log_share: float
    #: The model's likeliest token and its log-probability, if the constraint overruled it.
    wanted: tuple[int, float] | None = None


def mask_stats(logits: Floats, snapshot: MaskSnapshot | None, token: int, *, forced: bool) -> MaskStats:
    """Without a snapshot, every token was legal."""
    logprobs = log_softmax(logits)
    if snapshot is None:
        return MaskStats(0, max(FLOOR, float(logprobs[token])))
    legal, best = snapshot.legal(logprobs), int(logits.argmax())
    legal[token] = True
    mass = min(0.0, max(FLOOR, log_sum(logprobs[legal])))
    share = 0.0 if forced else min(0.0, max(FLOOR, float(logprobs[token]) - mass))
    overruled = best != token and (forced or not legal[best])
    return MaskStats(mass, share, (best, float(logprobs[best])) if overruled else None)
