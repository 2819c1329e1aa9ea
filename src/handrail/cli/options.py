"""The flags that several commands share."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, get_type_hints

from typer import Option

from handrail.api import loading
from handrail.api.model import Model
from handrail.batch.files import parse_json, read_data, read_text
from handrail.cli import output
from handrail.errors import InputError
from handrail.options import DEFAULT_MAX_TOKENS, LogprobsMode, OnBudget, SamplingParams, bias_from_json
from handrail.text.prompts import Prompter
from handrail.types import DEFAULT_CONTEXT_TOKENS, BackendName, KVCache, Quantize

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


ShowPrompt = Annotated[bool, Option("--show-prompt", help="Print what the model would read, and stop.")]
Explain = Annotated[
    bool, Option("--explain", help="Colour the answer by confidence, and show where the model was overruled.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON on a terminal too.")]
DocumentFlags = Annotated[
    list[str] | None,
    Option(help="A schema that a $ref names. With an $id, the file is enough.", metavar="[URI=]FILE"),
]


def read_schema(argument: str) -> Any:
    inline = argument.lstrip().startswith("{") or argument in ("true", "false")
    schema = parse_json(argument, "The schema") if inline else read_data(argument)
    if not isinstance(schema, dict | bool):
        raise InputError(f"{argument} holds no schema: a schema is an object, true or false.")
    return schema


def read_documents(arguments: list[str] | None) -> dict[str, Any]:
    documents = {}
    for argument in arguments or ():
        uri, _, file = argument.rpartition("=")
        schema = read_schema(file)
        own = schema.get("$id", schema.get("id")) if isinstance(schema, dict) else None
        documents[uri or str(own or file)] = schema
    return documents


def _model(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Model", **more)


def _answer(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Answers", **more)


def _accuracy(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Accuracy", **more)


def _sampling(help: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Sampling", **more)


@dataclass(frozen=True)
class ModelFlags:
    model: Annotated[str, _model("A hub name, a folder, a GGUF file, or test:random.", "--model", "-m")] = (
        DEFAULT_MODEL
    )
    backend: Annotated[BackendName | None, _model("By default, chosen from the model and device.")] = None
    device: Annotated[str, _model("auto, cpu, gpu, gpu:N, cuda, cuda:N or mps.")] = "auto"
    gpu_layers: Annotated[int | None, _model("A GGUF model's layers on the GPU.", show_default="all")] = None
    gpu_split: Annotated[str | None, _model("Each GPU's share of a GGUF model.", metavar="3,1")] = None
    trust_remote_code: Annotated[bool, _model("Run the model's own Python code.", "--trust-remote-code")] = (
        False
    )
    revision: Annotated[str | None, _model("The hub model's branch, tag or commit.")] = None
    draft: Annotated[str | None, _model("A smaller model of the same family, to guess tokens.")] = None
    quantize: Annotated[Quantize | None, _model("How onnx stores the weights.", show_default="int8")] = None
    kv_cache: Annotated[KVCache, _model("How the KV cache is stored.")] = "auto"
    context_tokens: Annotated[int, _model("The pool that all jobs share.")] = DEFAULT_CONTEXT_TOKENS
    threads: Annotated[int | None, _model("By default, the CPUs that this process may use.")] = None
    chat_template: Annotated[str | None, _model("A Jinja file to use as the template.", metavar="FILE")] = (
        None
    )

    def load(self) -> Model:
        model = loading.load(self.model, **self._options())
        if sys.stderr.isatty():
            output.say(f"Running on {model.backend} ({model.device}).")
        return model

    def prepare(self) -> str | None:
        return loading.prepare(self.model, **self._options())

    def prompter(self) -> Prompter:
        return loading.load_prompter(self.model, **self._options())

    def _options(self) -> Any:
        options = asdict(self) | {"chat_template": self.chat_template and read_text(self.chat_template)}
        del options["model"]
        try:
            options["gpu_split"] = self.gpu_split and [*map(float, self.gpu_split.split(","))]
        except ValueError:
            raise InputError("--gpu-split takes a number for each GPU, as in 3,1.") from None
        return options


@dataclass(frozen=True)
class AnswerFlags:
    system: Annotated[str | None, _answer("The system prompt.")] = None
    max_tokens: Annotated[
        int | None, _answer("The most tokens in one answer.", show_default=str(DEFAULT_MAX_TOKENS))
    ] = None
    min_tokens: Annotated[int | None, _answer("No stop token comes before so many tokens.")] = None
    think: Annotated[int | None, _answer("Tokens that the model may write freely first.")] = None
    timeout: Annotated[float | None, _answer("Seconds for each answer, waiting included.")] = None
    stop: Annotated[list[str] | None, _answer("End the answer before this text. Repeatable.")] = None
    stop_ids: Annotated[list[int] | None, _answer("End at this token. Repeatable.", "--stop-id")] = None
    ignore_eos: Annotated[bool | None, _answer("Go on past the model's own stop.", "--ignore-eos")] = None
    prefix: Annotated[list[str] | None, _answer("The answer starts with one of these. Repeatable.")] = None
    on_budget: Annotated[
        OnBudget | None,
        _answer("Close an answer validly as tokens run out, or cut it.", show_default="close"),
    ] = None
    loop_guard: Annotated[
        bool | None, _answer("End a string or list that repeats itself.", show_default="loop-guard")
    ] = None
    prediction: Annotated[str | None, _answer("Text that the answer may repeat. It only saves time.")] = None
    parallel_fields: Annotated[
        bool | None, _answer("Answer an object's fields side by side.", "--parallel-fields")
    ] = None
    logprobs: Annotated[int | None, _answer("Add tokens to the JSON, with so many alternatives.")] = None
    logprobs_mode: Annotated[
        LogprobsMode | None, _answer("The model's own, or those drawn from.", show_default="model")
    ] = None
    prompt_logprobs: Annotated[int | None, _answer("The same for the prompt's tokens.")] = None
    careful: Annotated[bool | None, _accuracy("The most accurate settings that we know.", "--careful")] = None
    confidence: Annotated[
        bool | None, _accuracy("Add each field's probability, and the drift.", "--confidence")
    ] = None
    whole_options: Annotated[bool | None, _accuracy("Score an enum's options by their whole text.")] = None
    grounded: Annotated[bool | None, _accuracy("Favour what the text supports, and else null.")] = None
    describe_schema: Annotated[bool | None, _accuracy("Describe the constraint in the prompt.")] = None
    particles: Annotated[int | None, _accuracy("Sample without the mask's distortion, with so many.")] = None
    temperature: Annotated[float | None, _sampling("0 takes the likeliest token.", show_default="0")] = None
    seed: Annotated[int | None, _sampling("Makes sampling repeatable.")] = None
    n: Annotated[int | None, _sampling("Answers to each prompt.", "--n", "-n", show_default="1")] = None
    top_k: Annotated[int | None, _sampling("Keep so many of the likeliest tokens.")] = None
    top_p: Annotated[float | None, _sampling("Keep the likeliest tokens up to this mass.")] = None
    min_p: Annotated[float | None, _sampling("Keep tokens with this share of the best one's chance.")] = None
    typical_p: Annotated[float | None, _sampling("Keep the most typical tokens up to this mass.")] = None
    repetition_penalty: Annotated[float | None, _sampling("Above 1, against tokens seen before.")] = None
    frequency_penalty: Annotated[float | None, _sampling("Taken off for each use in the answer.")] = None
    presence_penalty: Annotated[float | None, _sampling("Taken off once for any use in it.")] = None
    logit_bias: Annotated[
        list[str] | None,
        _sampling("An id or text with its bias, or a JSON map. Repeatable.", metavar="KEY=BIAS"),
    ] = None
    banned_strings: Annotated[
        list[str] | None, _sampling("Keep this phrase out. Repeatable.", "--banned-string", "--ban")
    ] = None
    token_healing: Annotated[
        bool | None, _sampling("Let a raw prompt's last token grow.", "--token-healing")
    ] = None

    def options(self) -> dict[str, Any]:
        given = {
            name: value for name, value in asdict(self).items() if name != "system" and value is not None
        }
        if self.logit_bias:
            given["logit_bias"] = bias_from_json(
                dict(pair for each in self.logit_bias for pair in _biases(each))
            )
        SamplingParams.of(given)
        return given


def _biases(argument: str) -> list[tuple[str, Any]]:
    if argument.lstrip().startswith("{") and argument.rstrip().endswith("}"):
        return list(parse_json(argument, "--logit-bias").items())
    key, _, value = argument.rpartition("=")
    try:
        return [(key, float(value))]
    except ValueError:
        raise InputError("--logit-bias takes an id or a text, '=' and a number, as in Nile=-100.") from None


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take `ModelFlags` and `AnswerFlags` as one parameter each. Typer sees their fields."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in (ModelFlags, AnswerFlags):
            groups[name] = parameter.annotation
            parameters += inspect.signature(parameter.annotation).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in get_type_hints(group)})
        command(**given)

    vars(flat)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat
