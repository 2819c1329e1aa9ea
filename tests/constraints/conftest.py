import numpy as np
import pytest

from handrail.api.model import Model
from handrail.backends.random import RandomBackend
from handrail.text.prompts import Prompter

START, END = 256, 257


class Scripted(RandomBackend):
    """A model that wants to write its script, a byte at a time, and otherwise prefers low bytes."""

    script = b""

    def __init__(self):
        super().__init__(24_576)
        self._texts = {-1: b""}

    def forward(self, batch):
        super().forward(batch)
        for key, parent, token in zip(batch.keys, batch.parents, batch.tokens, strict=True):
            self._texts[key] = b"" if token == START else self._texts[parent] + bytes([token % 256])
        logits = np.tile(-np.arange(258, dtype=np.float32), (len(batch.logit_rows), 1))
        for row, at in zip(logits, batch.logit_rows, strict=True):
            written = len(self._texts[batch.keys[at]])
            row[self.script[written] if written < len(self.script) else END] = 10
        return logits


@pytest.fixture
def write():
    """write(script, constraint, **options): the result when the model tries to write `script`."""
    backend = Scripted()

    def ask(script, constraint=None, **options):
        backend.script = script.encode()
        return model.ask([START], constraint, **{"max_tokens": 5000, **options})

    with Model("scripted", backend, Prompter(backend.tokenizer)) as model:
        yield ask
