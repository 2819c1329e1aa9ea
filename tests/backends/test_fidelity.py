"""Logits against `transformers` in float32."""

import functools
import shutil

import numpy as np
import pytest

import handrail
from handrail.api.loading import load_prompter
from tests import tiny
from tests.helpers import CALL, SMALL_MODEL, backend_of, mean_kl, read_all

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# Not the packaged call, on which the quantised caches are calibrated.
TEXT = (
    "The ferry left the harbour at seven, an hour late because of fog. On board were 212 passengers, "
    "forty cars and a brass band on its way to a festival. Halfway across, the captain announced that the "
    "restaurant had run out of coffee, and that tea would be free for the rest of the crossing. "
) * 2 + "How many passengers were on board, and why was the ferry late?"


@pytest.fixture(params=["native", "onnx"])
def backend(request):
    def load(model, quantize="none", kv_cache="f32"):
        return backend_of(model, kv_cache, backend=request.param, quantize=quantize, threads=2)

    return load


@functools.cache
def reference(model):
    ids = load_prompter(model).ids(TEXT)
    with torch.inference_mode():
        loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        return ids, loaded(torch.tensor([ids])).logits[0].numpy()


@pytest.mark.parametrize("name", [*tiny.MODELS, SMALL_MODEL])
def test_unquantised_logits_are_those_of_transformers(name, tiny_model, backend):
    model = name if name == SMALL_MODEL else tiny_model(name)
    ids, expected = reference(model)
    ours = read_all(backend(model), ids, chunk=50)
    assert np.abs(ours - expected[:, : ours.shape[1]]).max() < 2e-3


@pytest.mark.parametrize("name", tiny.MODELS)
@pytest.mark.parametrize(
    ("quantize", "kv_cache", "limit"),
    [
        ("int8", "f32", 0.005),
        ("int4", "f32", 0.2),
        ("none", "f16", 1e-4),
        ("none", "q8", 0.003),
        ("none", "q4", 0.15),
    ],
)
def test_every_family_survives_quantisation(name, quantize, kv_cache, limit, tiny_model, backend):
    ids, expected = reference(tiny_model(name))
    ours = read_all(backend(tiny_model(name), quantize, kv_cache), ids)
    assert mean_kl(expected[:, : ours.shape[1]], ours) < limit


@pytest.mark.parametrize(("kv_cache", "limit"), [("f32", 0.01), ("f16", 0.01), ("q8", 0.015), ("q4", 0.2)])
def test_a_real_model_in_int8_stays_close(kv_cache, limit, backend):
    ids, expected = reference(SMALL_MODEL)
    assert mean_kl(expected, read_all(backend(SMALL_MODEL, "int8", kv_cache), ids)) < limit


def test_rope_scaling_is_read_from_older_configs_too(tiny_model, tmp_path, backend):
    folder = shutil.copytree(tiny_model(), tmp_path / "old")
    scaling = {key: value for key, value in tiny.LLAMA3_ROPE.items() if key != "rope_theta"}
    tiny.edit_json(folder / "config.json", rope_parameters=None, rope_scaling=scaling, rope_theta=500_000.0)
    ids, expected = reference(tiny_model())
    ours = read_all(backend(folder), ids)
    assert np.abs(ours - expected[:, : ours.shape[1]]).max() < 2e-3


@pytest.mark.parametrize("backend", ["native", "onnx"])
def test_one_job_fills_the_default_pool(tiny_model, backend):
    ids = (load_prompter(tiny_model()).ids(CALL) * 30)[: 24_576 - 3]
    with handrail.load(tiny_model(), quantize="none", backend=backend) as model:
        result = model.ask(ids, handrail.Regex("[a-z]{40}"), on_budget="cut")
        free = model.ask(ids, max_tokens=1)
    assert (result.usage.prompt_tokens, result.usage.output_tokens) == (24_573, 3)
    with torch.inference_mode():
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(), dtype=torch.float32)
        assert free.token_ids == [loaded(torch.tensor([ids]), logits_to_keep=1).logits[0, -1, :-7].argmax()]


def test_one_job_fills_the_default_pool_at_four_bits(tiny_model):
    ids = (load_prompter(tiny_model()).ids(CALL) * 30)[:24_576]
    ours = read_all(backend_of(tiny_model(), "q4", 24_576, backend="native", threads=2), ids)[-50:]
    with torch.inference_mode():
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(), dtype=torch.float32)
        assert mean_kl(loaded(torch.tensor([ids]), logits_to_keep=50).logits[0, :, :-7].numpy(), ours) < 0.15
