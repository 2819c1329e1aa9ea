"""What the speed benchmark runs, and on which engines."""

from dataclasses import dataclass

from benchmarks.engines.llama_server import SETTINGS
from benchmarks.workload import MODEL, Call

LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_TRANSFORMERS = ("torch==2.13.0", "transformers<5", "lm-format-enforcer", "outlines")
_PROSE = "The lamp in the old lighthouse had gone out."


@dataclass(frozen=True)
class Engine:
    #: In `benchmarks.engines`.
    module: str
    setting: str = ""
    #: If there are any, it runs in an environment of its own.
    requirements: tuple[str, ...] = ()
    #: The GGUF file's, if it reads one.
    quantisation: str = "Q8_0"


ENGINES = {
    "handrail": Engine("ours"),
    "floor": Engine("ours", "floor=192"),
    "handrail-parallel-fields": Engine("ours", "parallel_fields=true"),
    "handrail-draft": Engine("ours", 'draft="HuggingFaceTB/SmolLM2-135M-Instruct"'),
    **{f"handrail-{kind}": Engine("ours", f'kv_cache="{kind}"') for kind in ("f32", "q8", "q4")},
    "handrail-int4": Engine("ours", 'quantize="int4"'),
    "llama-one-slot-Q4_K_M": Engine("llama_server", "one-slot", quantisation="Q4_K_M"),
    **{
        f"handrail-{name}": Engine("ours", f'backend="{name}"')
        for name in ("onnx", "llamacpp", "transformers")
    },
    "openvino": Engine("openvino", "", ("openvino-genai",)),
    **{f"llama-{setting}": Engine("llama_server", setting) for setting in SETTINGS},
    **{
        f"transformers-{library}-{weights}": Engine("hugging_face", f"{library} {weights}", _TRANSFORMERS)
        for library in ("enforcer", "outlines")
        for weights in ("f32", "int8")
    },
}


@dataclass(frozen=True)
class Scenario:
    calls: list[Call]
    engines: tuple[str, ...]
    together: bool = False
    model: str = MODEL


def scenarios(calls: list[Call], count: int) -> dict[str, Scenario]:
    """`calls` must hold four at least."""
    usual, copied = calls[:count], "llama-eight-slots-copied"
    peers = ("handrail", "floor", "handrail-onnx", "openvino", copied)
    others = (f"{copied}-our-form", "transformers-outlines-int8", "handrail-parallel-fields")
    long = Call("\n\n".join(call.transcript for call in calls[:4]), calls[0].questions)
    alone = ("handrail", "openvino", "llama-one-slot")
    return {
        "one-call": Scenario(usual, (*peers, *others)),
        "batch": Scenario(usual, peers, together=True),
        "long": Scenario([long], (*peers, "handrail-q8", "handrail-q4")),
        "one-request": Scenario([Call(call.transcript, call.questions[:1]) for call in usual], alone),
        "free-stream": Scenario(
            [Call(_PROSE, [{"prompt": "Tell the rest of this story.", "schema": None}])],
            (*alone, "handrail-int4", "llama-one-slot-Q4_K_M"),
        ),
        "gguf": Scenario(usual, ("handrail-llamacpp", copied, "llama-one-slot")),
        "transformers": Scenario(
            usual, ("handrail-transformers", "transformers-outlines-f32", "transformers-enforcer-f32")
        ),
        "large-model": Scenario(usual[: max(1, count // 3)], peers, model=LARGE_MODEL),
    }
