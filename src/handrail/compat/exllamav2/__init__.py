"""ExLlamaV2's dynamic generator. See docs/exllamav2.md."""

from handrail.compat.exllamav2._filters import ExLlamaV2PrefixFilter, ExLlamaV2TokenEnforcerFilter
from handrail.compat.exllamav2._generator import ExLlamaV2DynamicGenerator
from handrail.compat.exllamav2._job import ExLlamaV2DynamicJob
from handrail.compat.exllamav2._model import (
    ExLlamaV2,
    ExLlamaV2Cache,
    ExLlamaV2Cache_Q4,
    ExLlamaV2Cache_Q6,
    ExLlamaV2Cache_Q8,
    ExLlamaV2Config,
)
from handrail.compat.exllamav2._sampler import ExLlamaV2Sampler
from handrail.compat.exllamav2._tokenizer import ExLlamaV2Tokenizer

__all__ = [
    "ExLlamaV2",
    "ExLlamaV2Cache",
    "ExLlamaV2Cache_Q4",
    "ExLlamaV2Cache_Q6",
    "ExLlamaV2Cache_Q8",
    "ExLlamaV2Config",
    "ExLlamaV2DynamicGenerator",
    "ExLlamaV2DynamicJob",
    "ExLlamaV2PrefixFilter",
    "ExLlamaV2Sampler",
    "ExLlamaV2TokenEnforcerFilter",
    "ExLlamaV2Tokenizer",
]
