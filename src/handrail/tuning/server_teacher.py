"""A teacher on a server that speaks OpenAI's chat API. Its answers take the form of `batch`'s own."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Any
from urllib.parse import urlsplit

import openai

from handrail.api.ask import Ask, params_of
from handrail.constraints.compiler import compile, compiled_of, read_answer
from handrail.constraints.forms import Choice, Regex
from handrail.constraints.schemas.documents import pointer_of
from handrail.errors import GenerationError, ModelError, first_line
from handrail.text.prompts import about
from handrail.wire.questions import Question

KEY_VARIABLE = "HANDRAIL_TEACHER_API_KEY"
#: OpenAI's API wants an object at a schema's root, so any other answer is put under this key.
_WRAPPER = "answer"
_AT_ONCE, _RETRIES, _TIMEOUT_SECONDS = 4, 4, 300
_SEPARATORS = re.compile(r"[\s,:]*")


class ServerTeacher:
    def __init__(self, url: str, model: str | None) -> None:
        """Sends no text. Without `model`, the server must list just one."""
        parts = urlsplit(url)
        self.host = parts.netloc.rpartition("@")[2]
        # OpenAI's key goes to OpenAI alone, and a redirect must not take the texts to another host.
        key = os.environ.get("OPENAI_API_KEY") if parts.hostname == "api.openai.com" else None
        self._client = openai.OpenAI(
            base_url=url.rstrip("/").removesuffix("/chat/completions") + "/v1" * (parts.path in ("", "/")),
            api_key=os.environ.get(KEY_VARIABLE) or key or "none",
            max_retries=_RETRIES,
            timeout=_TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        self.model = model or self._only_model()
        self._takes_settings = True

    def close(self) -> None:
        self._client.close()

    def answers(self, text: str, questions: Sequence[Question]) -> list[dict[str, Any]]:
        """A question that the server refuses fails alone. If the server itself fails, this raises."""
        with ThreadPoolExecutor(_AT_ONCE) as pool, self._as_model_error():
            return list(pool.map(lambda question: self._answer(text, question), questions))

    def _answer(self, text: str, question: Question) -> dict[str, Any]:
        row: dict[str, Any] = {"id": question.id}
        row |= {"value": None, "finish_reason": "error", "shortened": [], "error": None}
        if not isinstance(ask := question.ask, Ask):
            return row | {"error": str(ask)}
        try:
            choice = self._complete(text, ask, question.system)
            value, confidence = _read(ask, choice)
        except (openai.BadRequestError, openai.UnprocessableEntityError, GenerationError) as error:
            return row | {"error": first_line(error)}
        return row | {"value": value, "finish_reason": "stop", "confidence": confidence or None}

    def _complete(self, text: str, ask: Ask[Any], system: str | None) -> Any:
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": about(text, ask.prompt)})
        request: dict[str, Any] = {"model": self.model, "messages": messages}
        if (schema := _schema_for(ask)[0]) is not None:
            request["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema},
            }
        create, reply = self._client.chat.completions.create, None
        if self._takes_settings:
            with suppress(openai.BadRequestError):  # Reasoning models refuse these settings.
                reply = create(**request, temperature=0, logprobs=True, max_tokens=params_of(ask).max_tokens)
        if reply is None:
            reply, self._takes_settings = create(**request), False
        if not getattr(reply, "choices", None):
            raise ModelError(
                f"{self.host} did not answer as OpenAI's chat API does. Check the teacher's URL."
            )
        return reply.choices[0]

    def _only_model(self) -> str:
        with self._as_model_error():
            names = [each.id for each in self._client.models.list().data or ()]
        if len(names) != 1:
            some = f" It has {', '.join(names[:5])}{', ...' * (len(names) > 5)}." * bool(names)
            raise ModelError(f"Name the model on {self.host} with --teacher-model.{some}")
        return names[0]

    @contextmanager
    def _as_model_error(self) -> Iterator[None]:
        try:
            yield
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise ModelError(f"The teacher on {self.host} wants a valid key. Set {KEY_VARIABLE}.") from None
        except (
            openai.OpenAIError,
            ValueError,
            AttributeError,
        ) as error:  # The last two: a reply of another kind.
            raise ModelError(f"The teacher on {self.host} failed: {first_line(error)}") from None


def _schema_for(ask: Ask[Any]) -> tuple[Any, bool]:
    """The schema to send, if there is one, and whether the answer stands under `_WRAPPER` in it."""
    compiled = None if ask.constraint is None else compiled_of(compile(ask.constraint))
    if compiled and compiled.schema:
        root = compiled.schema.documents.root
        # A reference is relative to the root, so such a schema cannot move.
        if isinstance(root, dict) and (root.get("type") == "object" or '"$ref"' in json.dumps(root)):
            return root, False
    elif compiled and isinstance(compiled.form, Choice):
        root = {"type": "string", "enum": list(compiled.form.options)}
    elif compiled and isinstance(compiled.form, Regex):
        root = {"type": "string", "pattern": f"^(?:{compiled.form.pattern})$"}
    else:
        return None, False
    closed = {"required": [_WRAPPER], "additionalProperties": False}
    return {"type": "object", "properties": {_WRAPPER: root}, **closed}, True


def _read(ask: Ask[Any], choice: Any) -> tuple[Any, dict[str, float]]:
    """The answer's value, checked here too, and each part's probability if the server gave any."""
    text, (schema, is_wrapped) = choice.message.content or "", _schema_for(ask)
    if choice.finish_reason == "length" or not text.strip():
        raise GenerationError("The teacher's answer is empty, or was cut at max_tokens.")
    try:
        value: Any = json.loads(text) if schema is not None else text.strip()
        spans = dict(_spans(text, 0, ())) if schema is not None else {(): (0, len(text))}
        if is_wrapped:
            value, spans = value[_WRAPPER], {keys[1:]: span for keys, span in spans.items() if keys}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise GenerationError("The teacher's answer is not the JSON that was asked for.") from None
    if ask.constraint is not None:
        constraint = compile(ask.constraint)
        if compiled_of(constraint).schema:
            read_answer(constraint, json.dumps(value))
        elif not (isinstance(value, str) and constraint.accepts(value)):
            raise GenerationError("The teacher's answer does not fit its constraint.")
    tokens = (choice.logprobs and choice.logprobs.content) or []
    return value, {pointer_of(keys): _chance(tokens, text, *span) for keys, span in spans.items() if tokens}


def _spans(text: str, at: int, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], tuple[int, int]]]:
    """Where the value after `at` starts and ends in valid JSON, and the same for its members."""

    def read(at: int) -> tuple[Any, int, int]:
        start = _SEPARATORS.match(text, at).end()  # type: ignore[union-attr]
        value, end = json.JSONDecoder().raw_decode(text, start)
        return value, start, end

    value, start, end = read(at)
    yield keys, (start, end)
    at = start + 1
    for _ in value if isinstance(value, dict) else ():
        key, _, at = read(at)
        yield from _spans(text, at, (*keys, key))
        at = read(at)[2]


def _chance(tokens: Sequence[Any], text: str, start: int, end: int) -> float:
    """The probability of the tokens that hold these characters."""
    start, end = (len(text[:offset].encode(errors="replace")) for offset in (start, end))
    sizes = [len(each.token.encode() if each.bytes is None else each.bytes) for each in tokens]
    placed = zip(tokens, sizes, accumulate(sizes), strict=True)
    return math.exp(sum(each.logprob for each, size, stop in placed if start < stop and stop - size < end))
