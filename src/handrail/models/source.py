"""The files of a Hugging Face model, in a folder or on the hub."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from handrail.errors import HandrailError, ModelError, first_line
from handrail.models.hub import HUB_NAME, hub_errors
from handrail.models.json_files import damaged, read_object
from handrail.text.huggingface import HuggingFaceTokenizer
from handrail.text.tokenizer import Tokenizer

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_METADATA_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    _INDEX,
]


class ModelSource:
    """Weights are fetched last and only on request, so a model that cannot run costs no large download.

    A hub model that is complete on disk is used without any network access, unless `refresh` is set.
    """

    def __init__(self, name: str, revision: str | None = None, *, refresh: bool = False) -> None:
        self.name, self.revision = name, revision
        self.on_hub = False
        self.folder = Path(name).expanduser()
        if self.folder.is_file():
            raise ModelError(
                f"{name} is a file, but no GGUF file. Name the folder that holds config.json and the weights."
            )
        if not name or not self.folder.is_dir():
            if not HUB_NAME.fullmatch(name):
                raise ModelError(
                    f"No such model folder: {name!r}. Give a folder, or a hub name (owner/model)."
                )
            self.on_hub = True
            self._find_snapshot(revision, refresh)
        elif revision is not None:
            raise ModelError(f"{name} is a folder, and revision applies to hub models only. Leave it out.")

    def config(self) -> dict[str, Any]:
        return self._json("config.json")

    def descriptions(self) -> list[dict[str, Any]]:
        return [self.config(), self._json("generation_config.json", optional=True)]

    def tokenizer(self) -> Tokenizer:
        spec = self._json("tokenizer.json")
        config = self._json("special_tokens_map.json", optional=True)
        config |= self._json("tokenizer_config.json", optional=True)
        if (self.folder / "chat_template.jinja").exists():
            config["chat_template"] = self._text("chat_template.jinja")
        stop_ids = stop_ids_of(self.descriptions())
        try:
            tokenizer = HuggingFaceTokenizer(spec, config, stop_ids, self.config().get("vocab_size"))
        except HandrailError:
            raise
        except Exception as error:  # `tokenizers` raises plain Exception.
            raise self._damaged("tokenizer.json", first_line(error)) from None
        if not tokenizer.vocabulary.stop_ids:
            raise ModelError(
                f"{self.name} names no token that ends a text. Set eos_token_id in its config.json."
            )
        return tokenizer

    def weight_files(self) -> list[Path]:
        names = self._weight_names()
        for name in names:
            if self.on_hub and not (self.folder / name).is_file():
                self._download(name)
            if not (self.folder / name).is_file():
                raise ModelError(f"{self.name} has no {name}. Handrail needs weights in safetensors format.")
        return [self.folder / name for name in names]

    def _weight_names(self) -> list[str]:
        if (self.folder / _SINGLE).is_file() or not (self.folder / _INDEX).is_file():
            return [_SINGLE]
        shards = self._json(_INDEX).get("weight_map")
        if not isinstance(shards, dict) or not all(_is_inside(name) for name in shards.values()):
            raise self._damaged(_INDEX, "its weight_map does not name files in the model's folder")
        return sorted(set(shards.values()))

    def _find_snapshot(self, revision: str | None, refresh: bool) -> None:
        from huggingface_hub import try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, "config.json", revision=revision)
        except ValueError as error:
            raise ModelError(f"{self.name!r} is no folder and no hub name: {first_line(error)}") from None
        if isinstance(cached, str) and not refresh:
            self.folder = Path(cached).parent
            needed = ["tokenizer.json", "tokenizer_config.json", *self._weight_names()]
            if all((self.folder / name).is_file() for name in needed):
                return
        from huggingface_hub import snapshot_download  # Slow to load, so only when it is needed.

        # A snapshot goes by the repository's listing. Mirrors differ in how they report one absent file.
        with hub_errors(self.name, "the files", revision):
            self.folder = Path(
                snapshot_download(self.name, revision=revision, allow_patterns=_METADATA_FILES)
            )

    def _download(self, file: str) -> None:
        from huggingface_hub import hf_hub_download

        commit = self.folder.name  # A snapshot's folder is named for its commit.
        with hub_errors(self.name, file, commit):
            hf_hub_download(self.name, file, revision=commit)

    def _json(self, file: str, *, optional: bool = False) -> dict[str, Any]:
        if (self.folder / file).exists():
            return read_object(self.folder / file)
        if optional:
            return {}
        if (self.folder / "adapter_config.json").exists():
            raise ModelError(f"{self.name} is an adapter, not a model. Give it as adapter= (--adapter).")
        raise ModelError(f"{self.name} has no {file}. Use a model saved by `transformers`.")

    def _text(self, file: str) -> str:
        try:
            return (self.folder / file).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise self._damaged(file, first_line(error)) from None

    def _damaged(self, file: str, reason: str) -> ModelError:
        return damaged(self.folder / file, reason)


def check_vocabulary_size(tokenizer: Tokenizer, model_tokens: int) -> None:
    if (size := len(tokenizer.vocabulary.pieces)) > model_tokens:
        raise ModelError(
            f"The tokenizer has {size} tokens, but the model has only {model_tokens}. "
            "Use the tokenizer that the model was trained with."
        )


def stop_ids_of(descriptions: Iterable[dict[str, Any]]) -> list[int]:
    named = [described.get("eos_token_id") for described in descriptions]
    return [id_ for ids in named if ids is not None for id_ in (ids if isinstance(ids, list) else [ids])]


def _is_inside(name: object) -> bool:
    return isinstance(name, str) and not name.startswith("/") and ".." not in PurePosixPath(name).parts
