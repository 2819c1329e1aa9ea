"""Tool-call formats: the chat template's own, found by probing it, or else a plain-text fallback."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from handrail.errors import InputError
from handrail.text.chat import ChatTemplate
from handrail.text.tokenizer import Vocabulary

#: As `transformers` gives them to a template. A call's arguments are data, not JSON text.
Message: TypeAlias = Mapping[str, Any]
Tool: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class CallForm:
    """A call is `{"name": ..., key: ...}`. `first`, `between` and `last` are the text around calls."""

    first: str
    #: None if a turn can have only one call.
    between: str | None
    last: str
    key: str = "arguments"

    @property
    def trigger(self) -> str:
        """The text that marks the start of calls."""
        return tag[0] if (tag := re.match(r"<[^<>]+>", self.first)) else self.first or "{"


OWN_FORM = CallForm("<tool_call>[", ", ", "]</tool_call>")

_INSTRUCTIONS = """You can use these tools:
{tools}

To use tools, reply in this form:
<tool_call>[{{"name": "the tool's name", "arguments": {{"parameter": "value"}}}}]</tool_call>
If you need none, reply as usual."""


def native_form(template: ChatTemplate, vocabulary: Vocabulary) -> CallForm | None:
    """Render sample calls to find their form. None unless they are JSON, with plain text around."""
    parameters = {"type": "object", "properties": {}}
    tool = {"name": "probe", "description": "A probe's purpose", "parameters": parameters}
    tools, asking = [{"type": "function", "function": tool}], {"role": "user", "content": "Go."}
    call = {"type": "function", "id": "probe0001", "function": {"name": "probe", "arguments": {"x": 1}}}

    def turn(**fields: Any) -> str:
        try:
            messages = [asking, {"role": "assistant", "content": "", **fields}]
            return template.render(messages, tools=tools, add_generation_prompt=False)
        except InputError:
            return ""

    before, marker, after = turn(content="MARKER").partition("MARKER")
    if not marker or "A probe's purpose" not in before:
        return None
    one, two = (
        re.split(r'\{"name": "probe", "(\w+)": \{"x": 1\}\}', text[len(before) : len(text) - len(after)])
        if text.startswith(before) and text.endswith(after)
        else []
        for text in (turn(tool_calls=[call] * count) for count in (1, 2))
    )
    if len(one) != 3:
        return None
    form = CallForm(one[0].lstrip(), two[2] or None if len(two) == 5 else None, one[2].rstrip(), one[1])
    glue = form.first + (form.between or "") + form.last
    special = (name for name, id_ in vocabulary.markup.items() if id_ in vocabulary.special_ids)
    return None if "{" in glue or any(name in glue for name in special) else form


def tools_as_text(messages: Sequence[Message], tools: Sequence[Tool], *, system: bool) -> list[Message]:
    """Write tools, calls and results into the content. Without `system`, that role becomes "user"."""
    described = "\n".join(_dumps(tool["function"]) for tool in tools)
    preamble = [{"role": "system", "content": _INSTRUCTIONS.format(tools=described)}] if tools else []
    at = int(messages[0]["role"] == "system")
    plain: list[Message] = []
    joins = False
    for message in [*messages[:at], *preamble, *messages[at:]]:
        role, content = message["role"], message["content"]
        if calls := message.get("tool_calls"):
            content += OWN_FORM.first + _dumps([call["function"] for call in calls])[1:-1] + OWN_FORM.last
        if role == "tool":
            content = f"<tool_response>{content}</tool_response>"
        recast = role == "tool" or (role == "system" and not system)
        role = "user" if recast else role
        # Many templates want the roles to alternate, so added or recast turns join their neighbours.
        joins, joined = recast or message in preamble, joins
        if plain and plain[-1]["role"] == role and (joins or joined):
            content = f"{plain.pop()['content']}\n\n{content}"
        kept = {key: message[key] for key in ("name", "reasoning_content") if key in message and not recast}
        plain.append({"role": role, "content": content, **kept})
    return plain


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
