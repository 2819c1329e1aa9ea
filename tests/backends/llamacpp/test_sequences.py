"""The bookkeeping, against a model of llama.cpp's unified cache."""

import random

import pytest

from handrail.backends.llamacpp.sequences import Sequences
from handrail.backends.protocol import NO_PARENT, ForwardBatch


class Memory:
    def __init__(self, count):
        self.sequences = [[] for _ in range(count)]

    def copy(self, source, target, length):
        assert not self.sequences[target]
        self.sequences[target] = self.sequences[source][:length]

    def truncate(self, sequence, length):
        del self.sequences[sequence][length:]


@pytest.mark.parametrize("count", [2, 5, 200])
def test_each_token_meets_exactly_its_ancestors_however_few_the_sequences(count):
    rng, memory, paths, keys = random.Random(count), Memory(count), {NO_PARENT: []}, iter(range(10**6))
    sequences, asked, computed = Sequences(count, memory), 0, 0
    for _ in range(300):
        batch = ForwardBatch()
        for _ in range(rng.randint(1, 12)):
            parent, key = rng.choice(list(paths)[-8:] if rng.random() < 0.7 else list(paths)), next(keys)
            paths[key] = [*paths[parent], key]
            batch.add(key, parent, 0, len(paths[parent]))
        asked += len(batch)
        for rows in sequences.place(batch):
            computed += len(rows)
            for row, members in rows:
                assert members
                for each in members:
                    memory.sequences[each].append(row.key)
                    assert memory.sequences[each] == paths[row.key]
        while len(paths) > 60:
            root = rng.choice(list(paths)[1:])
            sequences.drop([key for key, path in paths.items() if root in path])
            paths = {key: path for key, path in paths.items() if root not in path}
        assert len(sequences) == len(paths) - 1
        assert {key for each in memory.sequences for key in each} <= paths.keys()
    assert (computed == asked) is (count == 200), "only a shortage of sequences costs anything"
