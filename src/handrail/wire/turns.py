"""One turn of a conversation, as chat completions and Responses share it: its prompt, tools and thinking."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from handrail.api.ask import Ask
from handrail.api.handle import RequestHandle
from handrail.constraints.calls import compile_calls
from handrail.constraints.compiler import Constraint, compiled_of
from handrail.constraints.wording import describe
from handrail.errors import BudgetError, HandrailError
from handrail.options import Options
from handrail.text.calls import CallSplitter
from handrail.text.chat import CLOSE_THOUGHT, OPEN_THOUGHT
from handrail.text.prompts import Prompter, append_note
from handrail.text.tools import OWN_FORM, CallForm
from handrail.wire.bodies import check_data
from handrail.wire.errors import WireError, from_refusal, unsupported
from handrail.wire.requests import Effort, Function, Message, TextPart
from handrail.wire.served import Json, Served

#: The share of the budget that a reasoning model may think in. Any other effort gets the last.
_THINKING_SHARES = {"none": 0, "minimal": 1 / 8, "low": 1 / 4, "medium": 1 / 2, None: 3 / 4}


@dataclass(frozen=True, slots=True)
class ToolSettings:
    functions: Sequence[Function] = ()
    #: "none", "auto" or "required".
    mode: str = "auto"
    #: The names that may be called; None for all.
    allowed: Sequence[str] | None = None
    parallel: bool = True

    def callable(self) -> dict[str, Any]:
        """The schema of each tool that may be called."""
        schemas = {each.name: each.parameters or {"properties": {}} for each in self.functions}
        if len(schemas) < len(self.functions):
            raise WireError("Two tools have the same name.", "tools")
        if missing := [name for name in self.allowed or () if name not in schemas]:
            raise WireError(f"tool_choice names {missing[0][:64]!r}, which is not in tools.", "tool_choice")
        chosen = {name: schemas[name] for name in (schemas if self.allowed is None else self.allowed)}
        if self.mode == "required" and not chosen:
            raise WireError("tool_choice requires a call, but there is no tool to call.", "tool_choice")
        return {} if self.mode == "none" else chosen


@dataclass(frozen=True, slots=True)
class Turn:
    handles: list[RequestHandle]
    splitter: Callable[[], CallSplitter]
    #: Whether content, as opposed to calls, is free text.
    free: bool


def turn_of(
    served: Served,
    messages: Sequence[Message],
    settings: ToolSettings,
    constraint: tuple[Constraint[Any] | None, str | None],
    options: Options,
    effort: Effort | None,
) -> Turn:
    client, (answer, param) = served.client, constraint
    tools, required = settings.callable(), settings.mode == "required"
    if tools and answer and not required and not compiled_of(answer).is_json:
        raise unsupported(f"{param} together with tools", "Use a JSON Schema, or tool_choice 'none'.")
    native = native_form(client.prompter, messages)
    if native and not native.first and tools and answer and not required:
        native = None  # Its bare JSON could not be told from an answer.
    form = native or OWN_FORM
    form = form if settings.parallel else replace(form, between=None)
    share = _thinking_share(client.prompter, effort)
    try:
        whole = answer
        if tools:
            whole = compile_calls(tools, form, required=required, answer=None if required else answer)
    except HandrailError as error:
        raise from_refusal(error, "tools") from None

    def prepare(think: int, max_tokens: int) -> list[RequestHandle]:
        note = describe(answer) if answer and options.get("describe_schema") else ""
        functions = settings.functions if tools else ()
        ids = prompt_of(client.prompter, messages, functions, native is not None, think, note)
        changed: Options = {"think": think, "max_tokens": max_tokens, "describe_schema": False}
        return client.prepare(Ask(ids, whole, **options | changed))

    try:
        total, think = options.get("max_tokens"), options.get("think")
        if think is not None:
            handles = prepare(think, total or served.max_tokens)
        elif total is None:
            handles = prepare(int(2 * share * served.max_tokens), served.max_tokens)
        else:
            handles = _split_budget(prepare, total, share, options.get("min_tokens") or 1)
    except HandrailError as error:
        raise from_refusal(error, param or ("tools" if tools else None)) from None
    free = answer is None
    return Turn(handles, partial(CallSplitter, form if tools else None, anywhere=free), free)


def native_form(prompter: Prompter, messages: Sequence[Message]) -> CallForm | None:
    """The template's own form for calls, if it can write those that were made so far."""
    form = prompter.call_form
    return None if form and not form.between and any(len(each.tool_calls) > 1 for each in messages) else form


def prompt_of(
    prompter: Prompter,
    messages: Sequence[Message],
    functions: Sequence[Function],
    native: bool,
    think: int,
    note: str = "",
) -> list[int]:
    tools = [
        {"type": "function", "function": each.model_dump(include={*Function.model_fields}, exclude_none=True)}
        for each in functions
    ]
    plain = [_plain(message, n) for n, message in enumerate(messages)]
    for message in plain if prompter.supports_thinking else ():
        # A template would split off the reasoning itself, but markup in messages is hidden from it.
        if message["role"] == "assistant" and CLOSE_THOUGHT in message["content"]:
            thought, _, answer = message["content"].partition(CLOSE_THOUGHT)
            message["reasoning_content"] = thought.strip().removeprefix(OPEN_THOUGHT).strip()
            message["content"] = answer.lstrip()
    noted = append_note(plain, note) if note else plain
    return prompter.conversation(noted, tools, native=native, think=think)


def text_of(content: str | Sequence[TextPart] | None, joint: str = "\n") -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return joint.join(part.text or part.refusal or "" for part in content)


def _split_budget(
    prepare: Callable[[int, int], list[RequestHandle]], total: int, share: float, least: int
) -> list[RequestHandle]:
    """For OpenAI, one limit covers both thought and answer. The answer gets what the thought leaves."""
    think = max(0, min(int(min(total, 1 << 30) * share), total - least))
    try:
        handles = prepare(think, total - think)
    except BudgetError as error:
        if not total - think < error.needed_tokens <= total:
            raise
        handles = prepare(total - error.needed_tokens, error.needed_tokens)
    for thought in filter(None, (each.request.thought for each in handles)):
        thought.leaves_budget = True
    return handles


def _thinking_share(prompter: Prompter, effort: Effort | None) -> float:
    if prompter.supports_thinking:
        return _THINKING_SHARES.get(effort, _THINKING_SHARES[None])
    if effort not in (None, "none"):
        raise unsupported(
            "reasoning_effort", "This model's chat template knows no thinking. Send think instead."
        )
    return 0


def _plain(message: Message, index: int) -> Json:
    if message.content is None and message.role != "assistant":
        raise WireError(f"messages[{index}] has no content.", f"messages[{index}].content")
    role = "system" if message.role == "developer" else message.role
    plain: Json = {"role": role, "content": text_of(message.content)}
    plain |= message.model_dump(include={"name", "tool_call_id", "reasoning_content"}, exclude_none=True)
    for call in message.tool_calls:
        function = {"name": call.function.name, "arguments": _data(call.function.arguments)}
        plain.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
    return plain


def _data(arguments: str | Json) -> Any:
    """Templates want arguments as data. Invalid JSON, as from another model, stays text."""
    if not isinstance(arguments, str):
        return arguments
    try:
        data = json.loads(arguments or "{}")
        check_data(data)
    except (ValueError, RecursionError, WireError):
        return arguments
    return data
