import hashlib
import multiprocessing
import time

import numpy as np
import psutil
import pytest

from handrail.backends.native.library import Kernels, choose_instruction_set
from handrail.backends.native.pages import Pages
from handrail.backends.native.quantize import LEVELS, FourBitRounder, to_strips
from handrail.backends.protocol import NO_PARENT, ForwardBatch
from tests.backends.native.harness import SHAPES, VOCABULARY, grow_a_full_tree
from tests.helpers import read_all

IDS = np.random.default_rng(2).integers(1, VOCABULARY, size=530).tolist()


def kernels(threads=2):
    return Kernels(choose_instruction_set(), threads)


def chain(keys, parent=NO_PARENT, start=0, tokens=None):
    batch = ForwardBatch()
    for n, key in enumerate(keys):
        batch.add(key, parent, tokens[n] if tokens else 1, start + n, logits=True)
        parent = key
    return batch


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kv_cache", ["f16", "q8", "q4"])
def test_logits_depend_on_no_batch_cell_or_number_of_threads(random_model, shape, kv_cache):
    model = random_model(shape)
    sequences, logits = grow_a_full_tree(model.backend(kernels(3), "int8", kv_cache, capacity=360))
    alone = model.backend(kernels(1), "int8", kv_cache)
    for ids, together in list(zip(sequences, logits, strict=True))[::3]:
        assert (read_all(alone, ids, chunk=100)[-1] == together).all()


@pytest.mark.parametrize("kv_cache", ["f16", "q4"])
def test_sequences_that_are_scattered_over_hundreds_of_pages_give_the_same_logits(random_model, kv_cache):
    """Each token's page is filled up by its own children, so the next token has to open another."""
    model, length, batch = random_model("odd"), 150, ForwardBatch()
    for position in range(length):
        for sequence in range(3):
            key = 16 * (length * sequence + position)
            batch.add(key, key - 16 if position else NO_PARENT, IDS[sequence + position], position)
            for child in range(1, 16):
                batch.add(key + child, key, 1, position + 1)
    backend = model.backend(kernels(), "int8", kv_cache, capacity=8000)
    backend.forward(batch)
    tips = [16 * (length * sequence + length - 1) for sequence in range(3)]
    logits = backend.forward(ForwardBatch([-2, -3, -4], tips, [5] * 3, [length] * 3, [0, 1, 2]))
    for sequence in range(3):
        assert (read_all(backend, [*IDS[sequence : sequence + length], 5])[-1] == logits[sequence]).all()


@pytest.mark.parametrize("formats", [("none", "f32"), ("int8", "f16"), ("int8", "q8"), ("int8", "q4")])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_nan_reaches_its_descendants_and_nobody_else(random_model, monkeypatch, formats, poison):
    model = random_model("odd")
    embedding = model.tensors(*formats)["embedding"].copy()
    embedding[0] = poison
    monkeypatch.setitem(model.tensors(*formats), "embedding", embedding)
    backend = model.backend(kernels(), *formats)
    before = read_all(backend, IDS[:9])
    backend.forward(chain([0, 1], tokens=IDS))
    assert np.isnan(backend.forward(chain([2, 3], 1, 2, [0, 7]))).all()
    np.testing.assert_allclose(backend.forward(chain([4], 1, 2, IDS[2:]))[0], before[2], atol=1e-5)
    backend.drop(range(5))
    assert (read_all(backend, IDS[:2]) == before[:2]).all()


@pytest.mark.parametrize(
    "batch",
    [
        ForwardBatch([5], [99], [1], [1]),
        ForwardBatch([5, 6], [0, 5], [1, 1], [1, 3]),
        ForwardBatch([5], [NO_PARENT], [1], [10**6]),
        ForwardBatch([5], [0], [VOCABULARY], [1]),
        ForwardBatch([5], [0], [1], [1], [1]),
        ForwardBatch([5], [0], [1], [1], [-1]),
        ForwardBatch([5, 6], [0, 0], [1], [1, 1]),
    ],
)
def test_a_malformed_pass_reaches_no_kernel_and_leaves_nothing(random_model, batch):
    backend = random_model("odd").backend(kernels())
    backend.forward(chain([0]))
    backend._kernels = None
    with pytest.raises((ValueError, LookupError)):
        backend.forward(batch)
    assert backend.held_tokens == 1


def test_answers_that_grow_in_turns_keep_to_their_own_pages():
    pages = Pages(4096)
    pages.place(chain(range(32)))
    tips, used = [31] * 8, [set() for _ in range(8)]
    for step in range(32):
        keys = [100 + 8 * step + n for n in range(8)]
        for own, cell in zip(
            used, pages.place(ForwardBatch(keys, tips, [1] * 8, [32 + step] * 8)), strict=True
        ):
            own.add(cell // 16)
        tips = keys
    assert list(map(len, used)) == [2] * 8
    assert set().union(*used) == set(range(2, 18))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_pool_survives_a_fork(random_model):
    backend = random_model("odd").backend(kernels(3))
    expected = read_all(backend, IDS)

    def in_child():
        before = psutil.Process().num_threads()
        assert (read_all(backend, IDS) == expected).all()
        assert psutil.Process().num_threads() == before + 2
        backend.close()

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_pool_sleeps_when_idle_and_ends_with_the_backend(random_model):
    def threads():
        return {each.id for each in psutil.Process().threads()}

    def settles(condition):
        return any(condition() or time.sleep(0.01) for _ in range(1000))

    backend, before = random_model("odd").backend(kernels(4)), threads()
    read_all(backend, IDS)
    assert len(own := threads() - before) == 3
    assert settles(lambda: all(psutil.Process(id_).status() == psutil.STATUS_SLEEPING for id_ in own))
    backend.close()
    assert settles(lambda: not own & threads())


def test_rounding_to_4_bits_makes_up_for_its_errors():
    random = np.random.default_rng(3)
    mixing = random.normal(size=(20, 128))
    seen, unseen = (np.float32(random.normal(size=(500, 20)) @ mixing) for _ in range(2))
    weights = np.float32(random.normal(size=(64, 128)))

    def error(samples):
        codes, scales = FourBitRounder(samples).round(weights)
        return np.std(unseen @ (LEVELS[codes] * scales[:, None] - weights).T)

    assert error(seen) < 0.5 * error(np.eye(128, dtype=np.float32))


def test_at_4_bits_a_tied_table_is_stored_once(random_model):
    for shape, tables in (("window", {"embedding"}), ("odd", {"embedding", "head"})):
        names = random_model(shape).tensors("int4", "f16")
        assert {name for name in ("embedding", "head") if f"{name}.weights" in names} == tables


def test_the_packed_layout_is_that_of_version_1():
    """Built models stay on disk. If this has to change, so does `NativeLoader.format_version`."""
    matrix = (np.arange(32 * 64).reshape(32, 64) * 7919 % 251).astype(np.uint8)
    packed = to_strips(matrix, 8), to_strips(matrix % 16, 4), to_strips(np.float32(matrix), 32), LEVELS
    assert hashlib.sha256(b"".join(each.tobytes() for each in packed)).hexdigest()[:16] == "644cc32dd15fe012"
