"""Device placement: the options device, gpu_layers and gpu_split, checked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from handrail.errors import OptionError
from handrail.options import is_integer

_NAME = re.compile(r"auto|cpu|mps|(gpu|cuda)(:\d{1,2})?")
MAX_GPUS = 16


@dataclass(frozen=True, slots=True)
class Device:
    name: str = "auto"
    #: How many layers go to the GPU. None for all.
    layers: int | None = None
    #: Each GPU's share of the model.
    split: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise OptionError(
                f"device={self.name!r} is not supported. Use auto, cpu, gpu, gpu:N, cuda, cuda:N, mps."
            )
        if self.layers is not None and not (is_integer(self.layers) and 0 < self.layers < 10_000):
            raise OptionError("gpu_layers must be a whole number from 1 to 9999. For none, use device='cpu'.")
        if self.split is not None and not _are_shares(self.split):
            raise OptionError(f"gpu_split must be a list of up to {MAX_GPUS} shares, such as [3, 1].")
        if self.name == "cpu" and self.wants_gpu:
            raise OptionError("gpu_layers and gpu_split do not go with device='cpu'.")
        if self.split is not None and self.index is not None:
            raise OptionError(f"gpu_split is for several GPUs, and device={self.name!r} names one.")

    @property
    def kind(self) -> str:
        return self.name.partition(":")[0]

    @property
    def index(self) -> int | None:
        return int(self.name.partition(":")[2]) if ":" in self.name else None

    @property
    def wants_gpu(self) -> bool:
        return self.name not in ("auto", "cpu") or self.layers is not None or self.split is not None


def _are_shares(split: object) -> bool:
    if not isinstance(split, list | tuple) or len(split) > MAX_GPUS:
        return False
    return all(isinstance(each, int | float) and 0 <= each < math.inf for each in split) and any(split)
