"""The confidence that each field needs to go unmarked, and the file that holds it (docs/review.md)."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from handrail.batch.files import label, parse_json, read_text
from handrail.batch.journal import replacing
from handrail.errors import InputError
from handrail.options import is_integer

FORMAT, VERSION = "handrail-thresholds", 1

_REMEDY = "Make one with handrail eval --precision 0.95 --json."


@dataclass(frozen=True, slots=True)
class FieldThreshold:
    #: None if no confidence is enough, so that all of the field's cells are marked.
    threshold: float | None
    #: The labelled cells, those of them that reach the threshold, and the wrong ones among those.
    labels: int = 0
    kept: int = 0
    wrong: int = 0
    #: Why there is no threshold.
    reason: str | None = None

    def accepts(self, confidence: float | None) -> bool:
        """A confidence of 0 is the engine's value and not the model's, so no threshold accepts it."""
        return self.threshold is not None and bool(confidence and confidence >= self.threshold)


@dataclass(frozen=True, slots=True)
class Thresholds:
    precision: float
    #: For each field, the chance that its labels were so lucky that its threshold is too low.
    delta: float
    #: By column name.
    fields: Mapping[str, FieldThreshold]
    #: That of the run whose answers were calibrated, if it is known.
    fingerprint: Mapping[str, Any] | None = None

    @property
    def guarantee(self) -> str:
        return (
            f"For each field, with probability {percent(1 - self.delta)}, answers at or above its threshold "
            f"are at least {percent(self.precision)} right, if the labelled records are a random sample "
            "of the new ones and the model was not tuned on them."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "precision": self.precision,
            "delta": self.delta,
            "guarantee": self.guarantee,
            "fields": {name: asdict(field) for name, field in self.fields.items()},
            "fingerprint": self.fingerprint and dict(self.fingerprint),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path).resolve()) as file:
            file.write(json.dumps(self.to_json(), indent=2).encode() + b"\n")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Thresholds":
        """From a file of thresholds, or from the JSON of `handrail eval`: those of its first run."""
        return cls.read_all(path)[0]

    @classmethod
    def read_all(cls, path: str | os.PathLike[str]) -> list["Thresholds"]:
        """The JSON of a comparison has thresholds for each of its runs."""
        where, text = label(os.fspath(path)), read_text(os.fspath(path))
        if not text.strip():
            raise InputError(f"{where} is empty. {_REMEDY}")
        data = parse_json(text, where)
        runs = data.get("runs") if isinstance(data, dict) else None
        found = [
            each["thresholds"]
            for each in [data, *(runs if isinstance(runs, list) else ())]
            if isinstance(each, dict) and each.get("thresholds")
        ]
        return [cls._from_json(each, where) for each in found or [data]]

    @classmethod
    def _from_json(cls, data: Any, where: str) -> "Thresholds":
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise InputError(f"{where} holds no thresholds. {_REMEDY}")
        if data.get("version") != VERSION:
            raise InputError(
                f"{where} has format version {data.get('version')!r:.20}, and this Handrail reads {VERSION}. "
                "Upgrade Handrail, or make the thresholds again."
            )
        for name in ("precision", "delta"):
            if not _is_share(data.get(name)):
                raise InputError(f"{where}: {name!r} must be a number from 0 to 1.")
        if not isinstance(entries := data.get("fields"), dict):
            raise InputError(f"{where}: 'fields' must be an object, with an entry for each column name.")
        fields = {name: _field(entry, f"{where}, field {name[:80]!r}") for name, entry in entries.items()}
        fingerprint = data["fingerprint"] if isinstance(data.get("fingerprint"), dict) else None
        return cls(data["precision"], data["delta"], fields, fingerprint)


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def _field(entry: Any, where: str) -> FieldThreshold:
    threshold: Any = entry.get("threshold", "") if isinstance(entry, dict) else ""
    if threshold is not None and not _is_share(threshold):
        raise InputError(f"{where} needs a 'threshold': a number from 0 to 1, or null to mark all its cells.")
    counts = {name: entry[name] for name in ("labels", "kept", "wrong") if is_integer(entry.get(name))}
    reason = entry.get("reason")
    return FieldThreshold(threshold, **counts, reason=reason if isinstance(reason, str) else None)


def _is_share(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1
