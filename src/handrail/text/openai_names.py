"""Recognising OpenAI's model names. Their token ids mean other words to a local model."""

import re

_NAME = re.compile(
    r"(openai/|azure/|ft:)?(gpt-?[3-9]|gpt-(oss|audio|realtime)|chatgpt|o[1-9](\b|_)|codex"
    r"|(text-|code-)?(davinci|curie|babbage|ada|cushman)\b)",
    re.IGNORECASE,
)


def is_openai_model(name: str) -> bool:
    return _NAME.match(name) is not None
