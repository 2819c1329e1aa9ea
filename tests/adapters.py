"""LoRA adapters for the tiny models: written by hand in NumPy, or by PEFT itself."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from handrail.models.adapter_note import AdapterNote, weights_digest
from handrail.models.source import ModelSource

CONFIG = {
    "peft_type": "LORA",
    "task_type": "CAUSAL_LM",
    "r": 2,
    "lora_alpha": 4,
    "target_modules": ["q_proj"],
}


def tensors(seed=0, layers=2, hidden=64):
    random = np.random.default_rng(seed)
    return {
        f"base_model.model.model.layers.{layer}.self_attn.q_proj.lora_{side}.weight": np.float32(
            random.normal(0, 0.5, shape)
        )
        for layer in range(layers)
        for side, shape in (("A", (2, hidden)), ("B", (hidden, 2)))
    }


def write(folder, weights=None, **config):
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(CONFIG | config))
    save_file(tensors() if weights is None else weights, folder / "adapter_model.safetensors")
    return folder


def add_note(folder, model, system=None):
    AdapterNote(str(model), weights_digest(ModelSource(str(model))), system, [], {}).write(folder)
    return folder


def by_peft(model, folder, ids, **settings):
    """Saves an adapter with random weights. Returns PEFT's logits for `ids`, with that adapter unmerged."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    def base():
        return AutoModelForCausalLM.from_pretrained(str(model), dtype=torch.float32)

    torch.manual_seed(1)
    config = peft.LoraConfig(**{"task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 6, **settings})
    trained = peft.get_peft_model(base(), config)
    for weight in trained.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * 0.1
    trained.save_pretrained(folder)
    with torch.no_grad():
        return peft.PeftModel.from_pretrained(base(), folder).eval()(torch.tensor([ids])).logits[0].numpy()
