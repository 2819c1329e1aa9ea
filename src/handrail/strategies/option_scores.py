"""From the scores of an enum's options, with and without the text, to a distribution over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handrail.guide.listing import Option
from handrail.sampling.logprobs import log_sum
from handrail.strategies.evidence import Evidence, contrasted, odds_raised_by
from handrail.types import Doubles


@dataclass(slots=True)
class OptionScores:
    options: Sequence[Option]
    #: The log-probability of each whole option, or minus infinity if it was pruned.
    own: Doubles
    #: The same after the prompt without its text.
    bare: Doubles | None = None

    @property
    def values(self) -> list[object]:
        return [option.value for option in self.options]

    def log_shares(self, *, grounded: bool) -> Doubles:
        scores = contrasted(self.own, self.bare) if grounded and self.bare is not None else self.own.copy()
        stated = self._stated
        if self.bare is None or stated.all() or scores[stated].max(initial=-np.inf) == -np.inf:
            return scores - log_sum(scores) if scores.max() > -np.inf else scores
        # Where the model wants a value that is not offered, that is no vote for null.
        scores[stated] += np.log1p(-min(np.exp(self.own[~stated][0]), 1 - 1e-12)) - log_sum(scores[stated])
        scores[~stated] = self.own[~stated]
        return scores

    def shares(self, evidence: Evidence | None, pointer: str, *, grounded: bool) -> Doubles:
        """Each option's probability. If null is one, it gains the share that the text does not support."""
        shares, stated = np.exp(self.log_shares(grounded=grounded)), self._stated
        if evidence is None or self.bare is None or stated.all() or not shares[stated].any():
            return shares
        best = int(shares[stated].argmax())
        value = self.values[np.flatnonzero(stated)[best]]
        raised_by = odds_raised_by(self.own[stated], self.bare[stated], best)
        shares[stated] *= evidence.option_support(value, pointer, raised_by)
        shares[~stated] = 1 - shares[stated].sum()
        return shares

    @property
    def _stated(self) -> NDArray[np.bool_]:
        return np.array([value is not None for value in self.values])
