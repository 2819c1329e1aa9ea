"""Tensors with or without torch, and the refusal of unsupported settings."""

import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from handrail.errors import OptionError


def tensor(values: object, dtype: type[np.generic] = np.int64) -> Any:
    """A torch tensor, as programs expect. Where torch is not installed, a NumPy array."""
    array = np.asarray(values, dtype)
    return torch.from_numpy(array) if (torch := _torch()) else array


def refuse(owner: str, settings: Mapping[str, object]) -> None:
    """ExLlamaV2 ignores what it does not know. Here that would silently change the output."""
    if names := [name for name, is_used in settings.items() if is_used]:
        raise OptionError(
            f"Handrail does not support {', '.join(names)} in {owner}. Leave it at its default."
        )


@cache
def _torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        return None
