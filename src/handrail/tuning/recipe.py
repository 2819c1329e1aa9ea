"""The settings of training, and the order and learning rate of its steps."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from handrail.errors import OptionError
from handrail.options import is_integer

MAX_RANK, MAX_EPOCHS = 256, 1000
#: By default, few records are repeated until they make so many steps, but only so often.
_WANTED_STEPS, _MOST_DEFAULT_EPOCHS = 350, 5
_WARMUP_STEPS = 8


@dataclass(frozen=True, slots=True)
class Recipe:
    #: None chooses from the number of examples.
    epochs: int | None = None
    learning_rate: float = 2e-3
    rank: int = 16
    seed: int = 0

    @classmethod
    def of(cls, **given: Any) -> "Recipe":
        """None stands for the default."""
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        for name, most in (("epochs", MAX_EPOCHS), ("rank", MAX_RANK)):
            value = getattr(self, name)
            if value is not None and not (is_integer(value) and 1 <= value <= most):
                raise OptionError(f"{name} must be a whole number from 1 to {most}.")
        if not (isinstance(self.learning_rate, float) and 0 < self.learning_rate < 1):
            raise OptionError("learning_rate must be a number between 0 and 1, such as 0.001.")

    def epochs_for(self, examples: int) -> int:
        return self.epochs or min(math.ceil(_WANTED_STEPS / examples), _MOST_DEFAULT_EPOCHS)

    def steps(self, examples: int) -> Iterator[tuple[int, float]]:
        """Each step's example and learning rate, which warms up and then falls linearly towards 0."""
        epochs, shuffler, order = self.epochs_for(examples), random.Random(self.seed), list(range(examples))
        for epoch in range(epochs):
            shuffler.shuffle(order)
            for step, example in enumerate(order, epoch * examples):
                share = min(1, (step + 1) / _WARMUP_STEPS) * (1 - step / (epochs * examples))
                yield example, self.learning_rate * share
