"""`handrail generate`: one prompt, one answer."""

import sys
from typing import Annotated

from typer import Argument, Option

from handrail.batch.files import read_text
from handrail.batch.questions import answer_row, constraint_of, json_line
from handrail.cli import output
from handrail.cli.options import (
    AnswerFlags,
    DocumentFlags,
    ModelFlags,
    ShowPrompt,
    read_documents,
    read_schema,
)
from handrail.constraints.compiler import compile
from handrail.errors import GenerationError, InputError
from handrail.text.prompts import Prompt, Raw, require_text


def generate(
    *,
    prompt: Annotated[str, Argument(help="The prompt, or - for standard input.")],
    schema: Annotated[
        str | None, Option(help="A JSON Schema: a JSON or YAML file, or the JSON itself.")
    ] = None,
    regex: Annotated[str | None, Option(help="A pattern for the whole answer.")] = None,
    choice: Annotated[list[str] | None, Option(help="An allowed answer. Repeat it, or use commas.")] = None,
    grammar: Annotated[str | None, Option(help="GBNF or Lark: a file, or the grammar itself.")] = None,
    document: DocumentFlags = None,
    raw: Annotated[bool, Option("--raw", help="Use no chat template.")] = False,
    show_prompt: ShowPrompt = False,
    as_json: Annotated[bool, Option("--json", help="Print the value with its usage, as JSON.")] = False,
    model: ModelFlags,
    answers: AnswerFlags,
) -> None:
    """Answer one prompt, freely or under a constraint."""
    given = {
        "schema": None if schema is None else read_schema(schema),
        "regex": regex,
        "choice": [part.strip() for part in choice[0].split(",")] if choice and len(choice) == 1 else choice,
        "grammar": grammar if grammar is None or _is_grammar(grammar) else read_text(grammar),
    }
    constraint = constraint_of(given)
    compiled = None if constraint is None else compile(constraint, documents=read_documents(document))
    options = answers.options()
    asked = _prompt(read_text("-") if prompt == "-" else prompt, answers.system, raw)
    if show_prompt:
        prompter = model.prompter()
        output.print_text(prompter.show(prompter.ids(asked)))
        return
    with model.load() as loaded:
        result = loaded.ask(asked, compiled, **options)
    if as_json:
        sys.stdout.write(json_line(answer_row(None, result)))
    elif not result.error:
        output.print_text(result.text)
    if result.error:
        raise GenerationError(result.error)
    if result.shortened:
        output.say(
            f"handrail: shortened: {', '.join(pointer or 'the whole answer' for pointer in result.shortened)}"
        )
    elif result.finish_reason == "length":
        output.say(f"handrail: the answer was cut at its limit of {result.usage.output_tokens} tokens.")


def _is_grammar(argument: str) -> bool:
    return "::=" in argument or "start:" in argument.replace(" ", "") or "\n" in argument


def _prompt(text: str, system: str | None, raw: bool) -> Prompt:
    require_text(text, "The prompt")
    if raw and system:
        raise InputError("--raw uses no chat template, so it cannot take --system.")
    if system:
        return [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return Raw(text) if raw else text
