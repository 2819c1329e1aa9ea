"""`--explain`: answers coloured by confidence, with the places where the model was overruled."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from handrail.cli.output import escaped

Row = Mapping[str, Any]

#: The options that an answer needs to be explained.
EXPLAINING: dict[str, Any] = {"confidence": True, "logprobs": 0}

_COLOURS = ((0.8, "green"), (0.5, "yellow"), (0, "red"))
_FORCED = "dim underline"
_OPTIONS_SHOWN = 4


def print_explained(answers: Sequence[Row]) -> None:
    """In a pipe there is no colour, so brackets mark what was forced."""
    console = Console(highlight=False)
    for answer in answers:
        if answer["id"] is not None:
            console.print(Text(escaped(str(answer["id"])), "bold"))
        if "tokens" not in answer or "drift" not in answer:
            console.print(Text(escaped(answer["error"] or str(answer["value"]))), end="\n\n")
            continue
        console.print(_coloured(answer["tokens"], brackets=console.color_system is None), soft_wrap=True)
        console.print(_fields(answer))
        for line in _overruled(answer["tokens"]):
            console.print(line, soft_wrap=True)
        console.print(f"  Drift: {answer['drift']:.1f} nats", end="\n\n")
    if console.color_system is None:
        console.print("⟦…⟧ was forced.")
    else:
        legend = [(f"{least} or more  " if least else "less  ", colour) for least, colour in _COLOURS]
        console.print(Text.assemble("A token's chance among the legal ones: ", *legend, ("forced", _FORCED)))


def _coloured(tokens: Sequence[Row], *, brackets: bool) -> Text:
    text = Text()
    for n, token in enumerate(tokens):
        opens = token["forced"] and not (n and tokens[n - 1]["forced"])
        closes = token["forced"] and not (n + 1 < len(tokens) and tokens[n + 1]["forced"])
        shown = "⟦" * (brackets and opens) + escaped(token["text"]) + "⟧" * (brackets and closes)
        logprob = token["logprob"]
        share = 1 if logprob is None else math.exp(logprob) / max(token["legal_mass"], 1e-300)
        text.append(shown, _FORCED if token["forced"] else _colour(share))
    return text


def _fields(answer: Row) -> Table:
    table = Table.grid(padding=(0, 2))
    for column in range(4):
        table.add_column(overflow="fold", no_wrap=column == 1)
    for pointer, chance in answer["confidence"].items():
        options = answer["options"].get(pointer, [])[:_OPTIONS_SHOWN]
        note = ", ".join(f"{_quoted(each['value'])} {each['probability']:.2f}" for each in options)
        if pointer in answer.get("unsupported", ()):
            note = f"the text does not support {_quoted(answer['unsupported'][pointer])}"
        note = "shortened by the engine" if pointer in answer["shortened"] else note
        name = Text(escaped(pointer or "answer"))
        table.add_row("", Text(f"{chance:.2f}", _colour(chance)), name, Text(note, "dim"))
    return table


def _overruled(tokens: Sequence[Row]) -> list[Text]:
    lines, before = [], ""
    for token in tokens:
        if wanted := token["wanted"]:
            place = f"After {_quoted(before[-16:])}" if before else "At the start"
            preferred = f"{_named(wanted)} ({math.exp(wanted['logprob']):.2f})", "magenta"
            lines.append(Text.assemble(f"  {place} it wanted ", preferred, f", and got {_named(token)}."))
        before += token["text"]
    return lines


def _named(token: Row) -> str:
    return _quoted(bytes(token["bytes"]).decode(errors="backslashreplace")) if token["bytes"] else "the end"


def _quoted(value: Any) -> str:
    return escaped(repr(value) if isinstance(value, str) else json.dumps(value))


def _colour(chance: float) -> str:
    return next(colour for least, colour in _COLOURS if chance >= least)
