"""Chat templates, rendered in a sandbox with the conventions that `transformers` set."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from handrail.errors import InputError, ModelError, first_line

OPEN_THOUGHT, CLOSE_THOUGHT = "<think>", "</think>"


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        # The date is fixed at load, so that prompts keep sharing their start past midnight.
        helpers = {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        try:
            self._template = environment.from_string(source, globals={**variables, **helpers})
        except TemplateError as error:
            raise ModelError(f"The chat template is not valid Jinja: {first_line(error)}") from None
        self._source = source

    @cached_property
    def supports_thinking(self) -> bool:
        """Whether the model thinks before it answers: by `enable_thinking`, always, or unprompted."""
        source = self._source
        if CLOSE_THOUGHT in source and ("enable_thinking" in source or OPEN_THOUGHT not in source):
            return True
        try:
            prompt = self.render([{"role": "user", "content": "Go."}], enable_thinking=True)
        except InputError:
            return False
        return prompt.rstrip().endswith(OPEN_THOUGHT)

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        usual = {"add_generation_prompt": True, "enable_thinking": False, "tools": None}
        try:
            return self._template.render(messages=messages, **usual | variables)
        except Exception as error:
            reason = str(error)
            quotes = any(m["content"].strip()[:20] in reason for m in messages if len(m["content"]) > 8)
            reason = type(error).__name__ if quotes else first_line(error)
            raise InputError(f"The chat template refused these messages: {reason}") from None


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
