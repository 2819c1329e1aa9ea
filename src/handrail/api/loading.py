"""`load`, and the parts of it that the CLI needs alone."""

import asyncio
import logging
import os
from dataclasses import replace
from typing import Any, Protocol, Unpack

from handrail.api.choosing import loader_for
from handrail.api.model import Model
from handrail.api.progress import progress_bars
from handrail.api.setup import LoadOptions, ModelName, Setup
from handrail.backends import random
from handrail.errors import ModelError, OptionError
from handrail.models.gguf import is_gguf
from handrail.models.source import ModelSource
from handrail.text.prompts import Prompter

__all__ = ["LoadOptions", "load", "load_async", "load_prompter", "prepare"]


class LoadedModel(Protocol):
    """A model of `transformers`."""

    def get_output_embeddings(self) -> Any: ...


def load(model: ModelName | LoadedModel, **options: Unpack[LoadOptions]) -> Model:
    """Load a hub name, a folder or a GGUF file, or take a model of `transformers`."""
    setup, given = Setup.of(options), _checked(model)
    name = given if isinstance(given, str) else given.name_or_path or type(given).__name__
    with progress_bars(setup.progress) as progress:
        loader = loader_for(given, setup, progress)
        prompter = Prompter(loader.tokenizer, setup.chat_template)
        draft = None
        if setup.draft is not None:
            own = replace(setup, revision=None, tokenizer=None)
            helper = loader_for(_checked(setup.draft), own, progress)
            if helper.tokenizer.vocabulary.pieces != loader.tokenizer.vocabulary.pieces:
                raise ModelError(
                    f"The draft model has another vocabulary than {name}. Take one of its family."
                )
            draft = helper.load(setup.kv_cache, setup.context_tokens)
        try:
            backend = loader.load(setup.kv_cache, setup.context_tokens)
        except BaseException:
            if draft:
                draft.close()
            raise
    logging.getLogger("handrail").info("%s runs on %s (%s).", name, loader.backend, loader.device)
    return Model(name, backend, prompter, draft, runs_on=(loader.backend, loader.device))


async def load_async(model: ModelName | LoadedModel, **options: Unpack[LoadOptions]) -> Model:
    """`load`, without blocking the event loop."""
    return await asyncio.to_thread(lambda: load(model, **options))


def prepare(model: ModelName, **options: Unpack[LoadOptions]) -> str | None:
    """Fetch the newest files and build them. Returns the folder of what will be loaded, if there is one."""
    setup = Setup.of(options)
    with progress_bars(setup.progress) as progress:
        folder = loader_for(_checked(model), setup, progress, refresh=True).fetch(setup.kv_cache)
    return str(folder) if folder else None


def load_prompter(model: ModelName, **options: Unpack[LoadOptions]) -> Prompter:
    """The model's way of reading prompts, without loading its weights."""
    name, setup = _checked(model), Setup.of(options)
    if name == random.NAME or setup.backend in ("llamacpp", "transformers") or is_gguf(name):
        return Prompter(loader_for(name, setup, lambda *_: None).tokenizer, setup.chat_template)
    return Prompter(ModelSource(name, setup.revision).tokenizer(), setup.chat_template)


def _checked(model: object) -> Any:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if not hasattr(model, "get_output_embeddings"):
        raise OptionError(
            "The model is a hub name, a folder, a GGUF file or a model of transformers, "
            f"not a {type(model).__name__}."
        )
    return model
