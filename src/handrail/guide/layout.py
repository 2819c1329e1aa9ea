"""Which tokens of a finished answer make up which of its values."""

from dataclasses import dataclass

from handrail.constraints.position import Position
from handrail.text.written import Written


@dataclass(slots=True)
class Field:
    tokens: range
    #: The position before its first byte, and the bytes of its first token that precede that byte.
    start: Position
    lead: bytes
    #: Its bytes, with the space before them.
    span: range
    has_members: bool = False

    def value_span(self, written: Written) -> range:
        return self.span[written.text.startswith(b" ", self.span.start) :]

    def spelling(self, written: Written) -> bytes:
        span = self.value_span(written)
        return bytes(written.text[span.start : span.stop])


def fields_of(start: Position, written: Written) -> dict[str, Field]:
    """By JSON Pointer, in order. A container spans its members. Text that is not JSON is one value, ""."""
    fields = {"": Field(range(len(written)), start, b"", range(len(written.text)))}
    position, last_owner, after_digit = start, "", False
    for index in range(len(written)):
        piece = written.piece(index)
        for count, byte in enumerate(piece):
            owner, at = position.owner(byte), written.offsets[index] + count
            if owner not in fields and byte != ord(":"):
                for each in _around(owner):
                    fields.setdefault(
                        each, Field(range(index, index), position, piece[:count], range(at, at))
                    )
                    fields[each].has_members |= each != owner
            if owner and owner in fields:
                fields[owner].span = range(fields[owner].span.start, at + 1)
            # The token after a number decides that it ends.
            for each in {*_around(owner), *_around(last_owner if after_digit else owner)} & fields.keys():
                span = fields[each].tokens
                fields[each].tokens = range(span.start, max(span.stop, index + 1))
            if (after := position.step(byte)) is None:
                return fields
            position, last_owner, after_digit = after, owner, byte in b"0123456789"
    return fields


def _around(pointer: str) -> list[str]:
    """The pointer, after those of its containers."""
    parts = pointer.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
