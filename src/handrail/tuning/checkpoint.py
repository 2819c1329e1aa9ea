"""The checkpoint of an unfinished training. Its format is described in docs/tuning.md."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from handrail.batch.journal import replacing
from handrail.errors import InputError
from handrail.types import Floats

FILE = "checkpoint.handrail"
FORMAT, VERSION = "handrail-checkpoint", 1


@dataclass(frozen=True, slots=True)
class Checkpoint:
    #: A digest of all that decides the adapter.
    fingerprint: str
    steps_done: int
    training_seconds: float
    #: What `Trainer.state` gave.
    state: dict[str, Floats]

    def write(self, folder: Path) -> None:
        facts = [self.fingerprint, self.steps_done, self.training_seconds]
        header = {"format": FORMAT, "version": str(VERSION), "facts": json.dumps(facts)}
        with replacing(folder / FILE) as file:
            file.write(safetensors.numpy.save(self.state, header))

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / FILE).exists():
            return None
        try:
            with safe_open(path, framework="numpy") as file:
                header = file.metadata()
                if header["format"] == FORMAT and header["version"] != str(VERSION):
                    raise InputError(
                        f"{path} has format version {header['version']}, and this Handrail reads {VERSION}. "
                        "Upgrade Handrail, or pass --overwrite to start again."
                    )
                fingerprint, steps_done, seconds = json.loads(header["facts"])
                names = file.keys()
                return cls(fingerprint, steps_done, seconds, {name: file.get_tensor(name) for name in names})
        except (SafetensorError, KeyError, TypeError, json.JSONDecodeError):
            raise InputError(f"{path} is damaged. Pass --overwrite to start again.") from None
