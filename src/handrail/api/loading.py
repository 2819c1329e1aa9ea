"""`load`, and the parts of it that the CLI needs alone. A backend is imported only when it is chosen."""

import asyncio
import os
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, get_args

from handrail.api.model import Model
from handrail.api.progress import progress_bars
from handrail.backends import random, resources
from handrail.backends.source import ModelSource
from handrail.errors import ModelError, OptionError
from handrail.options import is_integer, refuse_unknown
from handrail.text.prompts import Prompter
from handrail.types import DEFAULT_CONTEXT_TOKENS, KVCache, Progress, Quantize

if TYPE_CHECKING:
    from handrail.backends.onnx.backend import OnnxLoader

MAX_CONTEXT_TOKENS = 4_194_304
MAX_THREADS = 1024

ModelName: TypeAlias = str | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    """The keyword options of `load`. None stands for the default."""

    backend: Literal["onnx"] | None
    device: Literal["auto", "cpu"] | None
    context_tokens: int | None
    kv_cache: KVCache | None
    quantize: Quantize | None
    threads: int | None
    draft: ModelName | None
    revision: str | None
    chat_template: str | None
    progress: bool | None


@dataclass(frozen=True, slots=True)
class _Setup:
    backend: str = "onnx"
    device: str = "auto"
    context_tokens: int = DEFAULT_CONTEXT_TOKENS
    kv_cache: KVCache = "auto"
    quantize: Quantize = "int8"
    threads: int | None = None
    draft: ModelName | None = None
    revision: str | None = None
    chat_template: str | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        for name, allowed in (
            ("backend", ("onnx",)),
            ("device", ("auto", "cpu")),
            ("kv_cache", get_args(KVCache)),
            ("quantize", get_args(Quantize)),
        ):
            if (value := getattr(self, name)) not in allowed:
                raise OptionError(f"{name}={value!r} is not supported. Use one of: {', '.join(allowed)}.")
        for name, least, most in (("context_tokens", 2, MAX_CONTEXT_TOKENS), ("threads", 1, MAX_THREADS)):
            if (value := getattr(self, name)) is not None and not (
                is_integer(value) and least <= value <= most
            ):
                raise OptionError(f"{name} must be a whole number from {least} to {most}.")

    @classmethod
    def of(cls, options: Any) -> "_Setup":
        refuse_unknown(options, [field.name for field in fields(cls)], "option")
        return cls(**{name: value for name, value in options.items() if value is not None})


def load(model: ModelName, **options: Unpack[LoadOptions]) -> Model:
    """Load a model from a hub name or a folder, building it first if this is its first use."""
    name, setup = _name(model), _Setup.of(options)
    with progress_bars(setup.progress) as progress:
        loader = _loader(name, setup, progress)
        prompter = Prompter(loader.tokenizer, setup.chat_template)
        draft = None
        if setup.draft is not None:
            helper = _loader(_name(setup.draft), replace(setup, revision=None), progress)
            if helper.tokenizer.vocabulary.pieces != loader.tokenizer.vocabulary.pieces:
                raise ModelError(
                    f"The draft model has another vocabulary than {name}. Take one of its family."
                )
            draft = helper.load(setup.kv_cache, setup.context_tokens)
        return Model(name, loader.load(setup.kv_cache, setup.context_tokens), prompter, draft)


async def load_async(model: ModelName, **options: Unpack[LoadOptions]) -> Model:
    """`load`, without blocking the event loop."""
    return await asyncio.to_thread(lambda: load(model, **options))


def prepare(model: ModelName, **options: Unpack[LoadOptions]) -> str | None:
    """Fetch the newest files and build them. Returns the build's folder, if the model has one."""
    name, setup = _name(model), _Setup.of(options)
    if name == random.NAME:
        return None
    with progress_bars(setup.progress) as progress:
        return str(_onnx_loader(name, setup, progress, refresh=True).prepare(setup.kv_cache)[0].folder)


def load_prompter(model: ModelName, **options: Unpack[LoadOptions]) -> Prompter:
    """The model's way of reading prompts, without its weights."""
    name, setup = _name(model), _Setup.of(options)
    tokenizer = (
        random.byte_tokenizer() if name == random.NAME else ModelSource(name, setup.revision).tokenizer()
    )
    return Prompter(tokenizer, setup.chat_template)


def _name(model: ModelName) -> str:
    if not isinstance(model, str | os.PathLike):
        raise OptionError(f"The model is a hub name or a folder, not a {type(model).__name__}.")
    return os.fspath(model)


def _loader(name: str, setup: _Setup, progress: Progress) -> "OnnxLoader | random.RandomLoader":
    return random.RandomLoader() if name == random.NAME else _onnx_loader(name, setup, progress)


def _onnx_loader(name: str, setup: _Setup, progress: Progress, *, refresh: bool = False) -> "OnnxLoader":
    from handrail.backends.onnx.backend import OnnxLoader

    source = ModelSource(name, setup.revision, refresh=refresh)
    return OnnxLoader(source, setup.quantize, setup.threads or resources.usable_threads(), progress)
