"""`load`, and the parts of it that the CLI needs alone."""

import asyncio
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Unpack

from handrail.api.model import Model
from handrail.api.progress import progress_bars
from handrail.backends.config import LoadConfig, LoadOptions, ModelName
from handrail.backends.registry import check_takes_adapter, loader_for, tokenizer_for
from handrail.errors import ModelError, OptionError
from handrail.text.prompts import Prompter

if TYPE_CHECKING:
    from handrail.models.adapter import Adapter


class LoadedModel(Protocol):
    """A model of `transformers`."""

    def get_output_embeddings(self) -> Any: ...


def load(model: ModelName | LoadedModel, **options: Unpack[LoadOptions]) -> Model:
    """Load a hub name, a folder or a GGUF file, or take a model of `transformers`."""
    given = _checked(model)
    config, system = _configure(given, options)
    name = given if isinstance(given, str) else given.name_or_path or type(given).__name__
    with progress_bars(config.progress) as progress:
        loader = loader_for(given, config, progress)
        prompter = Prompter(loader.tokenizer, config.chat_template, system)
        draft = None
        if config.draft is not None:
            own = replace(config, revision=None, tokenizer=None, adapter=None)
            drafter = loader_for(_checked(config.draft), own, progress)
            if drafter.tokenizer.vocabulary.pieces != loader.tokenizer.vocabulary.pieces:
                raise ModelError(
                    f"The draft model has another vocabulary than {name}. Take one of its family."
                )
            draft = drafter.load(config.kv_cache, config.context_tokens)
        try:
            backend = loader.load(config.kv_cache, config.context_tokens)
        except BaseException:
            if draft:
                draft.close()
            raise
    logging.getLogger("handrail").info("%s runs on %s (%s).", name, loader.backend, loader.device)
    adapter = None if config.adapter is None else os.fspath(config.adapter)
    return Model(name, backend, prompter, draft, runs_on=(loader.backend, loader.device), adapter=adapter)


async def load_async(model: ModelName | LoadedModel, **options: Unpack[LoadOptions]) -> Model:
    """`load`, without blocking the event loop."""
    return await asyncio.to_thread(lambda: load(model, **options))


def prepare(model: ModelName, **options: Unpack[LoadOptions]) -> str | None:
    """Fetch the newest files and build them. Returns the folder of what will be loaded, if there is one."""
    given = _checked(model)
    config, _ = _configure(given, options, refresh=True)
    with progress_bars(config.progress) as progress:
        folder = loader_for(given, config, progress, refresh=True).fetch(config.kv_cache)
    return str(folder) if folder else None


def default_backend(model: ModelName, **options: Unpack[LoadOptions]) -> str:
    """The backend that `load` would take. It reads no weights."""
    given = _checked(model)
    return loader_for(given, _configure(given, options)[0], lambda *_: None).backend


def load_prompter(model: ModelName, **options: Unpack[LoadOptions]) -> Prompter:
    """The model's way of reading prompts, without loading its weights."""
    given = _checked(model)
    config, system = _configure(given, options)
    return Prompter(tokenizer_for(given, config), config.chat_template, system)


def open_adapter(name: ModelName, *, refresh: bool = False) -> "Adapter":
    from handrail.models.adapter import Adapter  # `import handrail` is faster without safetensors.

    return Adapter(name, refresh=refresh)


def _configure(model: Any, options: LoadOptions, *, refresh: bool = False) -> tuple[LoadConfig, str | None]:
    """The options and the default system prompt. An adapter supplies that, and its base model's revision."""
    config = LoadConfig.of(options)
    if config.adapter is None:
        return config, None
    check_takes_adapter(model, config)
    adapter = open_adapter(config.adapter, refresh=refresh)
    if model == adapter.base_model:
        adapter.check_base_exists()
        if config.revision is None and not Path(model).is_dir():
            config = replace(config, revision=adapter.config.revision)
    return config, adapter.system


def _checked(model: object) -> Any:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if not hasattr(model, "get_output_embeddings"):
        raise OptionError(
            "The model is a hub name, a folder, a GGUF file or a model of transformers, "
            f"not a {type(model).__name__}."
        )
    return model
