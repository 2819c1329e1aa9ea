"""What makes keys fit for 8 or 4 bits, measured once on a packaged text.

Their mean is subtracted, which softmax ignores. Each channel is then balanced against its queries, and the
kernels rotate both, which leaves their products as they were.
"""

import numpy as np

from handrail.models.architecture import Architecture
from handrail.models.checkpoint import Checkpoint
from handrail.models.definition import Attention, operations
from handrail.models.reference import Reference
from handrail.models.store import Tensors
from handrail.types import Floats, Progress


def calibrate(checkpoint: Checkpoint, model: Architecture, ids: list[int], progress: Progress) -> Tensors:
    reference, random = Reference(checkpoint, model, [ids]), np.random.default_rng(0)
    # The sample is short, so the rotary embedding is applied at random positions of the whole context.
    positions = random.integers(model.positions, size=len(ids))
    for op in list(operations(model))[:-1]:
        if isinstance(op, Attention):
            progress("Calibrating", op.cache_layer, model.layers)
            q, k, _ = reference.heads(op, positions)
            mean = k.mean(axis=(0, 2), keepdims=True)
            gain = np.sqrt(_rms(q) / _rms(k - mean))
            yield f"{op.name}.key_mean", mean.ravel()
            yield (
                f"{op.name}.key_gain",
                (gain * random.choice(np.array([-1, 1], np.float32), gain.shape)).ravel(),
            )
        reference.run(op)
    progress("Calibrating", model.layers, model.layers)


def _rms(x: Floats) -> Floats:
    rms: Floats = np.sqrt((x * x).mean(axis=(0, 2), keepdims=True)) + np.float32(1e-6)
    return rms
