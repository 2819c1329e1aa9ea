"""`handrail tokenize`: a text's tokens, or a `logit_bias` map for words. It loads no weights."""

import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from handrail.api.tokenizer import Tokenizer
from handrail.batch.files import read_text
from handrail.cli import output
from handrail.cli.options import DEFAULT_MODEL, AsJson, ModelFlags, model_or_base
from handrail.errors import InputError, ModelError, first_line
from handrail.options import SamplingParams
from handrail.sampling.bias import spellings
from handrail.text.openai_names import is_openai_model
from handrail.text.prompts import require_text
from handrail.wire.rows import json_line

_COLOURS = ("black on cyan", "black on yellow", "black on green", "black on magenta")


@dataclass(frozen=True, slots=True)
class _Encoding:
    encode: Callable[[str], list[int]]
    #: For a word inside an answer, where a tokenizer may add no space of its own.
    spell: Callable[[str], list[int]]
    piece: Callable[[int], bytes]


def tokenize(
    *,
    texts: Annotated[list[str], Argument(help="The text, or - for standard input. With --bias, words.")],
    bias: Annotated[float | None, Option(help="Print a logit_bias map with this value. -100 bans.")] = None,
    special: Annotated[bool, Option("--special", help="Read the spellings of special tokens.")] = False,
    as_json: AsJson = False,
    model: Annotated[
        str,
        Option(
            "--model",
            "-m",
            help="A hub name, a folder, test:random, or an OpenAI model.",
            callback=model_or_base,
        ),
    ] = DEFAULT_MODEL,
    adapter: Annotated[str | None, Option(help="Its base is the default model.", metavar="DIR")] = None,
    revision: Annotated[str | None, Option(help="The hub model's branch, tag or commit.")] = None,
    encoding: Annotated[str | None, Option(help="One of OpenAI's encodings, such as o200k_base.")] = None,
) -> None:
    """Show the tokens of a text, or print a logit_bias map for words."""
    if texts == ["-"]:
        texts = [read_text("-")] if bias is None else list(filter(None, read_text("-").splitlines()))
    for text in texts:
        require_text(text, "The text", may_be_blank=True)
    if bias is not None:
        SamplingParams.of({"logit_bias": dict.fromkeys(texts, bias)})
    if encoding or (is_openai_model(model) and not Path(model).is_dir()):
        if adapter is not None:
            raise InputError("OpenAI's encodings have no adapters. Leave --adapter out.")
        chosen = _openai(encoding or model, special)
    else:
        chosen = _local(ModelFlags(model, revision=revision, adapter=adapter), special)
    if bias is None:
        _show(chosen, " ".join(texts), as_json=as_json)
    else:
        value = int(bias) if bias.is_integer() else max(bias, -100)
        sys.stdout.write(json_line({str(id_): value for word in texts for id_ in _ids_for(word, chosen)}))


def _ids_for(word: str, encoding: _Encoding) -> list[int]:
    forms = {text: ids for text, ids in spellings(word, encoding.spell).items() if ids}
    if word.strip() and forms.get(word, [])[:1] == encoding.spell(" "):  # Never bias a lone space.
        return _ids_for(word[1:], encoding)
    for text, ids in forms.items():
        if len(ids) > 1:
            first = encoding.piece(ids[0]).decode(errors="backslashreplace")
            output.say(
                f"handrail: {text!r} is {len(ids)} tokens. The map has the first, {first!r}, "
                "and so also moves other words that start with it."
            )
    return [ids[0] for ids in forms.values()]


def _show(encoding: _Encoding, text: str, *, as_json: bool) -> None:
    ids = encoding.encode(text)
    pieces = list(map(encoding.piece, ids))
    names = [piece.decode(errors="backslashreplace") for piece in pieces]
    if as_json or not sys.stdout.isatty():
        row = {"count": len(ids), "ids": ids, "pieces": names, "bytes": list(map(list, pieces))}
        sys.stdout.write(json_line(row))
        return
    shown, numbers = Text(), Text()
    for id_, name, colour in zip(ids, names, itertools.cycle(_COLOURS)):
        shown.append(output.escaped(name).replace("\n", "\\n\n"), colour)
        numbers.append(str(id_), colour).append(" ")
    Console(soft_wrap=True).print(shown, numbers, sep="\n")
    output.say(f"{len(ids)} tokens.")


def _local(flags: ModelFlags, special: bool) -> _Encoding:
    prompter = flags.prompter()
    tokenizer = Tokenizer(prompter)
    markup = prompter.tokenizer.vocabulary.markup
    return _Encoding(
        lambda text: tokenizer.encode(text, special=special),
        lambda text: [markup[text]] if text in markup else prompter.tokenizer.spell(text.encode()),
        lambda id_: tokenizer.token_bytes(id_, special=True),
    )


def _openai(name: str, special: bool) -> _Encoding:
    try:
        import tiktoken
    except ImportError:
        raise ModelError("OpenAI's encodings need the tiktoken extra: pip install tiktoken") from None
    if name not in (known := tiktoken.list_encoding_names()):
        try:
            name = tiktoken.encoding_name_for_model(name.removeprefix("openai/"))
        except KeyError:
            raise InputError(
                f"No encoding is known for {name}. Give --encoding {', '.join(known)}."
            ) from None
    try:
        loaded = tiktoken.get_encoding(name)
    except Exception as error:  # It downloads on first use, and its transports share no base class.
        raise ModelError(f"Cannot get the encoding {name}: {first_line(error, 160)}") from None
    return _Encoding(
        (lambda text: loaded.encode(text, allowed_special="all")) if special else loaded.encode_ordinary,
        loaded.encode_ordinary,
        loaded.decode_single_token_bytes,
    )
