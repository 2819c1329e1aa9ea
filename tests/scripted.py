"""Models whose logits a test decides."""

import numpy as np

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


class Fixed(RandomBackend):
    """A model with the same chances everywhere. `chances` has a character for each byte."""

    def __init__(self, chances, otherwise=0):
        super().__init__(24_576)
        with np.errstate(divide="ignore"):
            self._row = np.log([chances.get(chr(id_), otherwise) for id_ in range(258)], dtype=np.float32)

    def forward(self, batch):
        return np.tile(self._row, (len(super().forward(batch)), 1))


class Chain(RandomBackend):
    """A model whose chances depend on the end of its answer: the longest key of `chances` that fits."""

    def __init__(self, chances):
        super().__init__(24_576)
        self._rows, self._texts = {}, {-1: ""}
        for key in sorted(chances, key=len, reverse=True):
            self._rows[key] = np.full(258, -40, np.float32)
            for name, chance in chances[key].items():
                self._rows[key][END if name == "end" else ord(name)] = np.log(chance)

    def forward(self, batch):
        logits = super().forward(batch)
        for key, parent, token in zip(batch.keys, batch.parents, batch.tokens, strict=True):
            self._texts[key] = "" if token == START else self._texts[parent] + chr(token)
        for row, at in zip(logits, batch.logit_rows, strict=True):
            row[:] = next(row for key, row in self._rows.items() if self._texts[batch.keys[at]].endswith(key))
        return logits


def model_of(backend):
    return Model("scripted", backend, Prompter(backend.tokenizer))


def fixed_model(chances, otherwise=0):
    return model_of(Fixed(chances, otherwise))
