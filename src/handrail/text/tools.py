"""How tools, calls and their results are put to a model: in its template's own form, or else in ours."""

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
    """Calls are JSON objects with `name` and `key`, and this text around them."""

    first: str
    #: None if a turn can have only one call.
    between: str | None
    last: str
    key: str = "arguments"

    @property
    def trigger(self) -> str:
        """What tells a call from other text."""
        return tag[0] if (tag := re.match(r"<[^<>]+>", self.first)) else self.first or "{"


OWN_FORM = CallForm("<tool_call>[", ", ", "]</tool_call>")

_INSTRUCTIONS = """You can use these tools:
{tools}

To use tools, reply in this form:
<tool_call>[{{"name": "the tool's name", "arguments": {{"parameter": "value"}}}}]</tool_call>
If you need none, reply as usual."""


def native_form(template: ChatTemplate, vocabulary: Vocabulary) -> CallForm | None:
    """Found by letting the template write calls. None unless they are JSON, with plain text around."""
    tool = {
        "name": "probe",
        "description": "A probe's purpose",
        "parameters": {"type": "object", "properties": {}},
    }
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


def in_plain_words(messages: Sequence[Message], tools: Sequence[Tool], *, system: bool) -> list[Message]:
    """A conversation with no calls or results. Without `system`, what that role says is the user's."""
    described = "\n".join(_dumps(tool["function"]) for tool in tools)
    briefing = [{"role": "system", "content": _INSTRUCTIONS.format(tools=described)}] if tools else []
    at = int(messages[0]["role"] == "system")
    plain: list[Message] = []
    joins = False
    for message in [*messages[:at], *briefing, *messages[at:]]:
        role, content = message["role"], message["content"]
        if calls := message.get("tool_calls"):
            content += OWN_FORM.first + _dumps([call["function"] for call in calls])[1:-1] + OWN_FORM.last
        if role == "tool":
            content = f"<tool_response>{content}</tool_response>"
        borrowed = role == "tool" or (role == "system" and not system)
        role = "user" if borrowed else role
        # Many templates want the roles to alternate, so no turn of ours may stand beside one of its role.
        joins, joined = borrowed or message in briefing, joins
        if plain and plain[-1]["role"] == role and (joins or joined):
            content = f"{plain.pop()['content']}\n\n{content}"
        kept = {key: message[key] for key in ("name", "reasoning_content") if key in message and not borrowed}
        plain.append({"role": role, "content": content, **kept})
    return plain


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
