"""The bytes behind the token names of a tokenizer.json."""

import codecs
import re
from collections.abc import Callable, Mapping
from typing import Any

from handrail.errors import ModelError

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def byte_alphabet() -> list[str]:
    """The character that byte-level BPE writes for each byte: itself if printable, else one from U+0100."""
    spare = iter(range(0x100, 0x200))
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    return [chr(byte if byte in printable else next(spare)) for byte in range(256)]


_BYTE_OF = {ord(char): byte for byte, char in enumerate(byte_alphabet())}


def piece_decoder(spec: Mapping[str, Any]) -> Callable[[str], bytes]:
    """The function from a token's name to its bytes, for the tokenizer that `spec` describes."""
    kinds = _kinds(spec.get("decoder")) or _kinds(spec.get("pre_tokenizer"))
    if "ByteLevel" in kinds:
        return _byte_level_bytes
    if kinds & {"ByteFallback", "Metaspace"}:
        return _sentencepiece_bytes
    raise ModelError(
        "This model's tokenizer is neither byte-level BPE nor SentencePiece, so the bytes of its tokens "
        "are unknown. Use the tokenizer.json that the model was published with."
    )


def _byte_level_bytes(name: str) -> bytes:
    try:
        return codecs.charmap_encode(name, "strict", _BYTE_OF)[0]
    except UnicodeEncodeError:  # A character outside the alphabet stands for itself.
        return b"".join(bytes([_BYTE_OF[ord(c)]]) if ord(c) in _BYTE_OF else c.encode() for c in name)


def _sentencepiece_bytes(name: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(name)
    return bytes.fromhex(byte[1]) if byte else name.replace("\u2581", " ").encode()


def _kinds(step: Mapping[str, Any] | None) -> set[str]:
    if not step:
        return set()
    inner = step.get("decoders") or step.get("pretokenizers") or []
    return {step["type"]}.union(*map(_kinds, inner))
