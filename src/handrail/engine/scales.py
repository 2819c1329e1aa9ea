"""From the chances of a listed value's options, with and without the text, to a distribution over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handrail.engine.evidence import Basis, contrasted, odds_raised_by
from handrail.guide.listing import Option
from handrail.sampling.logprobs import log_sum


@dataclass(slots=True)
class Scales:
    options: Sequence[Option]
    #: Log-probabilities of the whole options. Minus infinity for those that were not worth reading.
    own: NDArray[np.float64]
    bare: NDArray[np.float64] | None = None

    @property
    def values(self) -> list[object]:
        return [option.value for option in self.options]

    def log_shares(self, *, grounded: bool) -> NDArray[np.float64]:
        scores = contrasted(self.own, self.bare) if grounded and self.bare is not None else self.own.copy()
        stated = self._stated
        if self.bare is None or stated.all() or scores[stated].max(initial=-np.inf) == -np.inf:
            return scores - log_sum(scores) if scores.max() > -np.inf else scores
        # Where the model wants a value that is not offered, that is no vote for null.
        scores[stated] += np.log1p(-min(np.exp(self.own[~stated][0]), 1 - 1e-12)) - log_sum(scores[stated])
        scores[~stated] = self.own[~stated]
        return scores

    def shares(self, basis: Basis | None, pointer: str, *, grounded: bool) -> NDArray[np.float64]:
        """If null is an option, it gets what the text does not support."""
        shares, stated = np.exp(self.log_shares(grounded=grounded)), self._stated
        if basis is None or self.bare is None or stated.all() or not shares[stated].any():
            return shares
        best = int(shares[stated].argmax())
        value = self.values[np.flatnonzero(stated)[best]]
        shares[stated] *= basis.option_support(
            value, pointer, odds_raised_by(self.own[stated], self.bare[stated], best)
        )
        shares[~stated] = 1 - shares[stated].sum()
        return shares

    @property
    def _stated(self) -> NDArray[np.bool_]:
        return np.array([value is not None for value in self.values])
