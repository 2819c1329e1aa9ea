"""`handrail.json`: what `handrail tune` records beside an adapter. Other programs ignore the file."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from handrail.errors import ModelError
from handrail.models.checkpoint import HEAD, tensor_digests
from handrail.models.json_files import checked, read_object
from handrail.models.source import ModelSource
from handrail.models.store import Store
from handrail.options import is_integer

NOTE_FILE = "handrail.json"
FORMAT = "handrail-adapter"
VERSION = 1


@dataclass(frozen=True, slots=True)
class AdapterNote:
    base_model: str
    #: The base model's `weights_digest`.
    base_weights: str
    #: The default system prompt for questions about a text.
    system: str | None
    questions: list[dict[str, Any]]
    #: Facts about the training, for people to read.
    training: dict[str, Any]

    def write(self, folder: str | os.PathLike[str]) -> None:
        """The file appears whole or not at all."""
        content = {"format": FORMAT, "version": VERSION, **asdict(self)}
        partial = Path(folder) / f"{NOTE_FILE}.partial"
        text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")
        partial.replace(partial.with_name(NOTE_FILE))

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "AdapterNote | None":
        """None if the adapter has no note."""
        file = Path(folder) / NOTE_FILE
        if not file.exists():
            return None
        content = read_object(file)
        if content.get("format") != FORMAT or not is_integer(version := content.get("version")):
            raise ModelError(f"{file} lacks the format and version that `handrail tune` writes. Restore it.")
        if version > VERSION:
            raise ModelError(
                f"{file} has version {version}, and this Handrail reads up to {VERSION}. Upgrade Handrail."
            )
        return checked(cls, content, file)


def weights_digest(source: ModelSource) -> str:
    """A digest of the weights' values. A copy that was sharded anew or widened to float32 has the same.

    Notes store it, so changing how it is computed needs a new VERSION.
    """
    files, store = source.weight_files(), Store(lambda *_: None)
    is_tied = bool(source.config().get("tie_word_embeddings"))

    def compute() -> bytes:
        # Some programs save a tied head, and others leave it out.
        digests = sorted(each for each in tensor_digests(files) if not (is_tied and each[0] == HEAD))
        return hashlib.sha256(json.dumps(digests).encode()).digest()

    return store.memo(["weights_digest", VERSION, sorted(map(store.digest, files)), is_tied], compute).hex()
