"""`transformers` with lm-format-enforcer or Outlines: the transcript once, then all questions in a batch.

A setting is the library and the weights, as in "outlines int8". int8 is torch's dynamic quantisation.
"""

import json
from collections.abc import Callable
from typing import Any

import torch
import transformers

from benchmarks.engines.protocol import Question, Reply, Task, report, shared_start

#: From a schema to a function that masks one row: (all its ids, its scores), both as [1, n].
Masker = Callable[[Any], Callable[[Any, Any], Any]]


def enforcer(model: Any, tokenizer: Any) -> Masker:
    from lmformatenforcer import JsonSchemaParser
    from lmformatenforcer.integrations import transformers as glue

    data = glue.build_token_enforcer_tokenizer_data(tokenizer)

    def masker(schema: Any) -> Any:
        allowed = glue.build_transformers_prefix_allowed_tokens_fn(
            data, JsonSchemaParser(_without_null_enums(schema))
        )
        return transformers.PrefixConstrainedLogitsProcessor(allowed, num_beams=1)

    return masker


def outlines(model: Any, tokenizer: Any) -> Masker:
    from outlines import from_transformers
    from outlines.backends import OutlinesCoreBackend

    backend = OutlinesCoreBackend(from_transformers(model, tokenizer))
    return lambda schema: backend.get_json_schema_logits_processor(json.dumps(schema))


def _without_null_enums(schema: Any) -> Any:
    """lm-format-enforcer raises on an enum that holds null, so it gets an equivalent anyOf."""
    if isinstance(schema, list):
        return list(map(_without_null_enums, schema))
    if not isinstance(schema, dict):
        return schema
    if None in schema.get("enum", ()):
        return {
            "anyOf": [
                {"type": "string", "enum": [v for v in schema["enum"] if v is not None]},
                {"type": "null"},
            ]
        }
    return {key: _without_null_enums(value) for key, value in schema.items()}


def answer(model: Any, tokenizer: Any, masker: Masker, call: list[Question], max_tokens: int) -> list[Reply]:
    shared, end = shared_start(call), tokenizer.eos_token_id
    cache = model.model(torch.tensor([shared]), use_cache=True).past_key_values
    cache.batch_repeat_interleave(len(call))
    width = max(len(question.ids) for question in call)
    # Padding goes between the shared start and each question.
    ids = torch.tensor([shared + [end] * (width - len(q.ids)) + q.ids[len(shared) :] for q in call])
    seen = torch.tensor(
        [[1] * len(shared) + [0] * (width - len(q.ids)) + [1] * (len(q.ids) - len(shared)) for q in call]
    )
    masks = [masker(question.schema) for question in call]

    def mask_rows(so_far: Any, scores: Any) -> Any:
        for n, mask in enumerate(masks):
            if end not in so_far[n, width:]:
                scores[n : n + 1] = mask(so_far[n : n + 1], scores[n : n + 1])
        return scores

    options = {
        "max_new_tokens": max_tokens,
        "do_sample": False,
        "logits_processor": [mask_rows],
        "pad_token_id": end,
    }
    rows = model.generate(ids, attention_mask=seen, past_key_values=cache, **options)[:, width:].tolist()
    written = [row[: row.index(end) + 1] if end in row else row for row in rows]
    read = [width - len(shared) * bool(n) for n in range(len(call))]
    return [
        Reply(tokenizer.decode(row, skip_special_tokens=True), count, len(row))
        for row, count in zip(written, read, strict=True)
    ]


def main() -> None:
    task = Task.read()
    library, weights = task.setting.split()
    torch.set_num_threads(task.threads)
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(task.model, dtype=torch.float32)
    masker = (outlines if library == "outlines" else enforcer)(model, tokenizer)
    if weights == "int8":
        model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    answer(model, tokenizer, masker, [Question([1, 2, 3], {"type": "boolean"})], 2)
    report(
        lambda: [
            reply for call in task.calls for reply in answer(model, tokenizer, masker, call, task.max_tokens)
        ]
    )


if __name__ == "__main__":
    main()
