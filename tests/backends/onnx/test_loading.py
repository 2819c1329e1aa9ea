"""Model folders, the build cache and the memory check."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import handrail
from handrail.backends import resources
from handrail.backends.onnx import backend
from handrail.backends.onnx.memory import choose_kv
from handrail.models import store
from handrail.models.architecture import Architecture
from tests.helpers import LLAMA_8B, SMALL_MODEL
from tests.tiny import edit_json

safetensors = pytest.importorskip("safetensors.torch")


@pytest.fixture
def folder(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HANDRAIL_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(tiny_model(), tmp_path / "model")


@pytest.fixture
def builds(monkeypatch):
    calls, convert = [], backend.convert
    monkeypatch.setattr(backend, "convert", lambda *args: calls.append(1) or convert(*args))
    return calls


def answer(folder):
    with handrail.load(folder) as model:
        return model.ask("Hello there", max_tokens=8).token_ids


def shard(folder, tensor):
    return folder / json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"][tensor]


def change_tensor(folder, name, change):
    tensors = {key: value.clone() for key, value in safetensors.load_file(shard(folder, name)).items()}
    change(tensors)
    safetensors.save_file(tensors, shard(folder, name), {"format": "pt"})


def test_a_build_is_reused_after_both_cache_and_model_have_moved(folder, tmp_path, builds, monkeypatch):
    files = sorted(folder.iterdir())
    first = answer(folder)
    assert sorted(folder.iterdir()) == files, "nothing is written beside the model"
    monkeypatch.setenv("HANDRAIL_CACHE", str((tmp_path / "cache").rename(tmp_path / "else where é")))
    assert answer(folder.rename(tmp_path / "moved")) == first
    assert len(builds) == 1


def test_starts_that_coincide_build_once(folder, builds):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(map(tuple, pool.map(answer, [folder] * 4)))) == 1
    assert len(builds) == 1


def test_changed_weights_are_noticed_at_the_same_size_and_date(folder, monkeypatch):
    monkeypatch.setattr(store, "_SETTLED_SECONDS", -1)
    first, file = answer(folder), shard(folder, "lm_head.weight")
    before = file.stat()
    change_tensor(folder, "lm_head.weight", lambda tensors: tensors["lm_head.weight"].neg_())
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert answer(folder) != first


@pytest.mark.parametrize("name", ["tensors.bin", "index.json"])
def test_a_damaged_build_is_made_again(folder, tmp_path, builds, name):
    first = answer(folder)
    [file] = (tmp_path / "cache").glob(f"*/*/{name}")
    os.truncate(file, file.stat().st_size // 2)
    assert answer(folder) == first
    assert len(builds) == 2


def test_an_interrupted_build_leaves_nothing_that_looks_whole(folder, tmp_path, monkeypatch):
    def interrupted(*args, convert=backend.convert):
        yield next(convert(*args))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(backend, "convert", interrupted)
        with pytest.raises(KeyboardInterrupt):
            answer(folder)
    assert not list((tmp_path / "cache").rglob("*.bin"))
    assert answer(folder)


def test_a_cache_that_cannot_be_written_names_the_variable(folder, monkeypatch):
    monkeypatch.setenv("HANDRAIL_CACHE", str(folder / "config.json"))
    with pytest.raises(handrail.ModelError, match="HANDRAIL_CACHE"):
        answer(folder)


def test_a_later_start_needs_no_network(smol):
    script = (
        "import socket, sys, handrail\n"
        "socket.socket.connect = socket.getaddrinfo = lambda *a, **k: sys.exit('used the network')\n"
        f"print(handrail.load({SMALL_MODEL!r}).ask('Hi', max_tokens=2).usage.output_tokens)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "2\n"


@pytest.mark.parametrize("damage", ["missing", "truncated", "empty"])
@pytest.mark.parametrize("pattern", ["config.json", "tokenizer.json", "*index.json", "model-00002*"])
def test_a_bad_file_is_named(folder, pattern, damage):
    [file] = folder.glob(pattern)
    if damage == "missing":
        file.unlink()
    else:
        os.truncate(file, file.stat().st_size // 2 if damage == "truncated" else 0)
    with pytest.raises(handrail.ModelError, match=re.escape(file.name.removesuffix(".index.json"))) as caught:
        answer(folder)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gpt2"}, "gpt2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "yarn"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"attention_bias": True}, "q_proj.bias"),
        ({"num_hidden_layers": 1}, "layers.1"),
        ({"intermediate_size": 32}, "shape"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"vocab_size": 100}, "tokenizer"),
        (
            {"model_type": "qwen2", "architectures": [], "use_sliding_window": True, "max_window_layers": 1},
            "use_sliding_window",
        ),
    ],
)
def test_a_config_that_the_graph_would_not_honour_is_refused(folder, changes, named):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(handrail.ModelError, match=named):
        handrail.load(folder, backend="onnx")


def test_weights_that_hold_nan_are_refused(folder):
    change_tensor(
        folder, "model.norm.weight", lambda tensors: tensors["model.norm.weight"].fill_(float("nan"))
    )
    with pytest.raises(handrail.ModelError, match=r"model\.norm\.weight.*NaN"):
        answer(folder)


@pytest.mark.parametrize(
    ("name", "message"), [("./no/such/folder", "No such model folder"), ("", "No such"), ("a.gguf", "GGUF")]
)
def test_a_name_that_is_no_model(name, message):
    with pytest.raises(handrail.ModelError, match=message):
        handrail.load(name)


def test_an_8b_model_fits_in_15_gb_with_the_whole_pool():
    model = Architecture.from_config(LLAMA_8B)
    chosen = [choose_kv(model, "int8", "auto", 24_576, size * 10**9).name for size in (15, 17)]
    assert chosen == ["f16", "f32"]


@pytest.mark.parametrize("gibibytes", [7, 10, 12])
def test_the_settings_that_a_refusal_names_do_fit(gibibytes):
    model, limit = Architecture.from_config(LLAMA_8B), gibibytes << 30
    with pytest.raises(handrail.ModelError, match=f"{gibibytes * 1024} MiB") as caught:
        choose_kv(model, "int8", "f32", 24_576, limit)
    remedies = re.findall(r"context_tokens=(\d+) kv_cache=(\w+) quantize=(\w+)", str(caught.value))
    assert remedies
    for tokens, kv_cache, quantize in remedies:
        assert choose_kv(model, quantize, kv_cache, int(tokens), limit).name == kv_cache


def test_memory_is_checked_before_anything_is_built(folder, builds, monkeypatch):
    monkeypatch.setattr(resources, "memory_limit_bytes", lambda: 100 << 20)
    with pytest.raises(handrail.ModelError, match="No setting fits"):
        answer(folder)
    assert not builds
