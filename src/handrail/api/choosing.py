"""Which backend runs a model. A backend is imported only when it is chosen."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from handrail.api.setup import Setup
from handrail.backends import random, resources
from handrail.backends.protocol import Loader
from handrail.errors import ModelError, OptionError, UnsupportedModelError, first_line
from handrail.models.gguf import gguf_files, is_gguf
from handrail.models.source import ModelSource
from handrail.types import Progress


def loader_for(model: Any, setup: Setup, progress: Progress, *, refresh: bool = False) -> Loader:
    """`model` is a name, or a model of `transformers`."""
    is_name = isinstance(model, str)
    if is_name and model == random.NAME:
        if setup.placement().wants_gpu:
            raise OptionError(f"{model} runs on the CPU only. Leave device out.")
        return random.RandomLoader()
    if not is_name:
        _require(setup, "transformers", "A loaded model")
        return _transformers(model, setup, "A loaded model")
    if setup.backend == "llamacpp" or is_gguf(model):
        return _llamacpp(model, setup, progress, refresh)
    needs_torch = setup.placement().wants_gpu or setup.tokenizer is not None
    if needs_torch:
        _require(setup, "transformers", "A safetensors model on a GPU or with tokenizer=")
    source = ModelSource(model, setup.revision, refresh=refresh)
    if needs_torch or setup.backend == "transformers":
        return _transformers(source, setup, "A GPU" if setup.placement().wants_gpu else "This backend")
    from handrail.backends.onnx.backend import OnnxLoader

    try:
        return OnnxLoader(source, setup.quantize or "int8", _threads(setup), progress)
    except UnsupportedModelError as error:
        if setup.backend:
            raise ModelError(f"{error} Try backend='transformers'.") from None
        loader = _transformers(source, setup, f"{error} So it")
        logging.getLogger("handrail").warning("%s So it runs on transformers.", error)
        return loader


def _llamacpp(name: str, setup: Setup, progress: Progress, refresh: bool) -> Loader:
    _require(setup, "llamacpp", "A GGUF file")
    if setup.quantize not in (None, "none") or setup.tokenizer is not None:
        raise OptionError("A GGUF file brings its own quantisation and tokenizer. Leave those options out.")
    with extra("llamacpp", "A GGUF file"):
        from handrail.backends.llamacpp.backend import LlamaCppLoader

    return LlamaCppLoader(
        lambda: gguf_files(name, setup.revision, refresh=refresh),
        setup.placement(),
        _threads(setup),
        progress,
    )


def _transformers(model: Any, setup: Setup, who: str) -> Loader:
    with extra("transformers", who):
        from handrail.backends.transformers.loading import TransformersLoader
    if setup.quantize not in (None, "none"):
        raise OptionError(
            f"quantize={setup.quantize!r} is for the onnx backend, and this model runs on transformers. "
            "Leave it out, or use a GGUF file."
        )
    threads = _threads(setup) if isinstance(model, ModelSource) else setup.threads
    return TransformersLoader(
        model, setup.tokenizer, setup.placement(), threads, trusted=setup.trust_remote_code
    )


def _require(setup: Setup, backend: str, who: str) -> None:
    if setup.backend not in (None, backend):
        raise OptionError(f"{who} runs on backend={backend!r}, not {setup.backend!r}. Leave backend out.")


def _threads(setup: Setup) -> int:
    return setup.threads or resources.usable_threads()


@contextmanager
def extra(name: str, who: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:  # The last two are from a library that cannot load.
        raise ModelError(
            f"{who} needs the extra handrail[{name}]: in Handrail's folder, run "
            f'pip install ".[{name}]" ({first_line(error)}).'
        ) from error
