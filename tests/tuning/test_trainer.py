from pathlib import Path

import numpy as np
import pytest

from handrail.api.loading import load_prompter
from handrail.backends.config import LoadConfig
from handrail.errors import InputError
from handrail.tuning.checkpoint import FILE, Checkpoint
from handrail.tuning.examples import Encoder
from handrail.tuning.recipe import Recipe
from handrail.wire.questions import parse_questions
from tests.helpers import CALL

QUESTIONS = parse_questions(
    [{"prompt": f"Which {n}?", "regex": "[a-z]+", "gold": n} for n in ("one", "two")], {}
)
FROZEN = Path(__file__).parent / "checkpoint_v1"


@pytest.fixture
def started(tiny_model, monkeypatch):
    """started(name, dtype): a trainer that has made a step, and the example's tree and rows."""
    pytest.importorskip("peft")
    import torch

    from handrail.tuning import trainer as module

    def start(name="llama", dtype="float32"):
        monkeypatch.setattr(module, "_training_dtype", lambda _: getattr(torch, dtype))
        folder = str(tiny_model(name))
        encoder = Encoder(load_prompter(folder, backend="transformers"), 2048)
        trainer = module.Trainer(
            module.load_base(folder, LoadConfig(threads=1, device="cpu")), Recipe(rank=4)
        )
        (example,) = encoder.examples(CALL[:150], QUESTIONS)
        trainer.step(example, 0.01)
        return trainer, example, list(encoder.sequences(CALL[:150], QUESTIONS))

    return start


@pytest.mark.parametrize("name", ["llama", "llama-biased", "mistral", "qwen3", "gemma2"])
def test_the_tree_gives_the_logits_and_gradients_of_plain_peft_on_rows(started, tiny_model, tmp_path, name):
    import peft
    import torch
    import transformers

    trainer, example, rows = started(name)
    trainer.save(tmp_path, "base", None)
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(name), dtype=torch.float32)
    plain = peft.PeftModel.from_pretrained(base, tmp_path, is_trainable=True)
    expected = torch.cat([plain(torch.tensor([ids[:-1]])).logits[0, has_loss[1:]] for ids, has_loss in rows])
    found = trainer.logits(example)[: len(example.rows)]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    for logits in (found, expected):
        torch.nn.functional.cross_entropy(logits, torch.tensor(example.targets)).backward()
    ours, theirs = (
        {n: w.grad for n, w in m.named_parameters() if w.requires_grad} for m in (trainer.model, plain)
    )
    assert all(each.abs().max() > 0 for each in theirs.values())
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_bfloat16_learns_and_keeps_the_adapter_in_float32(started):
    trainer, example, _ = started(dtype="bfloat16")
    losses = [trainer.step(example, 0.01) for _ in range(15)]
    assert losses[-1] < losses[0] / 2
    assert {each.dtype for each in trainer.state().values()} == {np.dtype("float32")}


def test_recomputing_activations_changes_nothing(started):
    (kept, example, _), (recomputed, _, _) = started(), started()
    recomputed._max_kept_tokens = 1
    for _ in range(3):
        assert recomputed.step(example, 0.01) == pytest.approx(kept.step(example, 0.01))


def test_a_checkpoint_of_version_1_goes_on_training(started):
    checkpoint = Checkpoint.read(FROZEN)
    assert (checkpoint.fingerprint, checkpoint.steps_done, checkpoint.training_seconds) == ("frozen", 1, 0.5)
    trainer, example, _ = started()
    trainer.restore(checkpoint.state)
    np.testing.assert_equal(trainer.state(), checkpoint.state)
    assert np.isfinite(trainer.step(example, 0.01))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:900], "damaged"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "Upgrade"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_says_why(tmp_path, change, message):
    (tmp_path / FILE).write_bytes(change((FROZEN / FILE).read_bytes()))
    with pytest.raises(InputError, match=message):
        Checkpoint.read(tmp_path)


def test_each_epoch_has_each_example_once_and_the_rate_rises_and_falls():
    order, rates = zip(*Recipe(epochs=2).steps(50), strict=True)
    assert sorted(order[:50]) == sorted(order[50:]) == list(range(50))
    assert order[:50] != order[50:]
    assert 0 < rates[-1] < rates[0] < rates[7] == max(rates) <= Recipe().learning_rate
