"""PEFT's adapter_config.json, reduced to the settings that a merge needs. Other methods are refused."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pydantic import FiniteFloat, PositiveInt

from handrail.errors import ModelError, first_line
from handrail.models.json_files import checked, read_object

#: Settings that leave a saved adapter's result as it is. Any other that is switched on is refused.
_HARMLESS = {
    # They describe the adapter.
    *("auto_mapping", "peft_version", "inference_mode", "runtime_config"),
    # They only matter in training.
    *("lora_dropout", "eva_config", "velora_config"),
    # They have defaults, but only matter beside a setting that is refused.
    *("megatron_core", "qalora_group_size", "loftq_config"),
    # As in PEFT, each layer's own type says whether its weight is transposed.
    "fan_in_fan_out",
}
#: Settings that are honoured at these values only. The other ways to initialise change the base weights.
_FIXED: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "task_type": ("CAUSAL_LM",),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal", "mica", "nora"),
}
MERGE_IN_PEFT = "Merge it with PEFT's merge_and_unload(), and load the saved result as the model."


@dataclass(frozen=True, slots=True)
class LoraConfig:
    """The fields have PEFT's names and defaults."""

    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: FiniteFloat = 8
    rank_pattern: dict[str, PositiveInt] = field(default_factory=dict)
    alpha_pattern: dict[str, FiniteFloat] = field(default_factory=dict)
    use_rslora: bool = False
    use_dora: bool = False
    target_modules: str | list[str] | None = None
    exclude_modules: str | list[str] | None = None
    layers_to_transform: int | list[int] | None = None
    layers_pattern: str | list[str] | None = None
    #: PEFT then saves tensors for a tied head too, but does not list it in `target_modules`.
    ensure_weight_tying: bool = False

    @classmethod
    def read(cls, file: Path) -> "LoraConfig":
        given = {name: value for name, value in read_object(file).items() if value is not None}
        if "peft_type" not in given:
            raise ModelError(f"{file} has no peft_type. Use an adapter saved by PEFT.")
        accepted = _HARMLESS | {each.name for each in fields(cls)}
        # peft_type comes first, since another method's settings are unknown too.
        for name, value in {"peft_type": None, **given}.items():
            if (value not in _FIXED[name]) if name in _FIXED else (value and name not in accepted):
                raise ModelError(
                    f"{file} asks for {first_line(f'{name}={value!r}', 100)}, "
                    f"which Handrail does not implement. {MERGE_IN_PEFT}"
                )
        config = checked(cls, given, file)
        for name in ("rank_pattern", "alpha_pattern", "target_modules", "exclude_modules", "layers_pattern"):
            _check_patterns(file, name, getattr(config, name))
        return config

    def rank(self, module: str) -> int:
        return int(_by_pattern(self.rank_pattern, module, self.r))

    def scale(self, module: str) -> float:
        rank, alpha = self.rank(module), _by_pattern(self.alpha_pattern, module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)

    def targets(self, module: str) -> bool | None:
        """Whether PEFT would adapt a module. None if it would decide by the architecture."""
        if self.exclude_modules and _matches(self.exclude_modules, module):
            return False
        if self.target_modules is None or self.target_modules == "all-linear":
            return None
        if not _matches(self.target_modules, module):
            return False
        if isinstance(self.target_modules, str) or module in self.target_modules:
            return True
        if not (layers := _listed(self.layers_to_transform)):
            return True
        patterns = _listed(self.layers_pattern or r"[^.]*")
        found = (re.search(rf"(?:^|\.)(?:{each})\.(?P<layer>\d+)\.", module) for each in patterns)
        return next((int(match["layer"]) in layers for match in found if match), False)


def _by_pattern(values: Mapping[str, float], module: str, default: float) -> float:
    return next((value for key, value in values.items() if re.fullmatch(rf"(.*\.)?({key})", module)), default)


def _matches(names: str | list[str], module: str) -> bool:
    """A string is a regex for the whole name. A list has the names' last parts."""
    if isinstance(names, str):
        return re.fullmatch(names, module) is not None
    return any(f".{module}".endswith(f".{name}") for name in names)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else [*value] if isinstance(value, list | dict) else [value]


def _check_patterns(file: Path, name: str, value: Any) -> None:
    is_whole = name.endswith("_modules")
    for pattern in [] if is_whole and isinstance(value, list) else _listed(value):
        try:
            re.compile(pattern if is_whole else f"({pattern})")
        except re.error as error:
            raise ModelError(f"{file} has a malformed regex in {name} ({error}). Correct it.") from None
