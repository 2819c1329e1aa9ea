"""The names that ExLlamaV2 has under `exllamav2.generator`."""

from handrail.compat.exllamav2 import ExLlamaV2DynamicGenerator, ExLlamaV2DynamicJob, ExLlamaV2Sampler

__all__ = ["ExLlamaV2DynamicGenerator", "ExLlamaV2DynamicJob", "ExLlamaV2Sampler"]
