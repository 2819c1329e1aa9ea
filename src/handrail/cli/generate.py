"""`handrail generate`: one prompt, one answer."""

import sys
from collections import defaultdict
from typing import Annotated, Any

from typer import Argument, Option

from handrail.api.ask import Ask, prompt_ids
from handrail.api.streams import Streams
from handrail.batch.files import read_text
from handrail.cli import output
from handrail.cli.explain import EXPLAINING, print_explained
from handrail.cli.options import AnswerFlags, Explain, ModelFlags, ShowPrompt
from handrail.cli.schemas import DocumentFlags, read_documents, read_schema, warn_of_schema
from handrail.constraints.compiler import compile
from handrail.errors import InputError
from handrail.text.prompts import Prompt, Raw, require_text
from handrail.types import Result, Update, failure_of
from handrail.wire.questions import constraint_of
from handrail.wire.rows import answer_row, json_line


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
    explain: Explain = False,
    as_json: Annotated[bool, Option("--json", help="Print the value with its usage, as JSON.")] = False,
    model: ModelFlags,
    answers: AnswerFlags,
) -> None:
    """Stream the answer to one prompt, free or under a constraint."""
    given = {
        "schema": None if schema is None else read_schema(schema),
        "regex": regex,
        "choice": [part.strip() for part in choice[0].split(",")] if choice and len(choice) == 1 else choice,
        "grammar": grammar if grammar is None or _is_grammar(grammar) else read_text(grammar),
    }
    constraint = constraint_of(given)
    compiled = None if constraint is None else compile(constraint, documents=read_documents(document))
    warn_of_schema(constraint)
    options = (EXPLAINING if explain else {}) | answers.options()
    asked = _prompt(read_text("-") if prompt == "-" else prompt, answers.system, raw)
    ask: Ask[Any] = Ask(asked, compiled, **options)
    if show_prompt:
        prompter = model.prompter()
        output.print_text(prompter.show(prompt_ids(prompter, ask)))
        return
    with model.load() as loaded, loaded.stream_all([ask]) as stream:
        if not (as_json or explain):
            _print_in_order(stream)
        results = stream.results()
    for row in (answer_row(None, result, len(results)) for result in results):
        if as_json:
            sys.stdout.write(json_line(row))
        elif explain:
            print_explained([row])
    for result in results:
        if result.confidence is not None and not (as_json or explain):
            ratings = ", ".join(f"{name or 'answer'} {each:.2f}" for name, each in result.confidence.items())
            output.say(f"Drift {result.drift:.1f}. Confidence: {ratings}")
        _report(result)


def _print_in_order(stream: Streams) -> None:
    """The first answer appears as it is written. Each further one waits for those before it."""
    waiting: defaultdict[int, list[Update]] = defaultdict(list)
    turn = 0
    for update in stream:
        waiting[update.index].append(update)
        while turn in waiting:
            for each in waiting.pop(turn):
                if each.token:
                    output.print_text(each.token.text, end="")
                elif each.result:
                    output.print_text("", end="\n" if each.result.text or not each.result.error else "")
                    turn += 1


def _report(result: Result[Any]) -> None:
    usage = result.usage
    if failure := failure_of(result):
        raise failure
    if result.shortened:
        places = ", ".join(pointer or "the whole answer" for pointer in result.shortened)
        output.say(f"handrail: shortened: {places}")
    elif result.finish_reason == "length":
        output.say(f"handrail: the answer was cut at its limit of {usage.output_tokens} tokens.")
    # An answer with at most one sampled token is complete after prefill, so that time counts.
    sampled_tokens = usage.output_tokens - usage.forced_tokens
    seconds = usage.generate_seconds + (usage.prefill_seconds if sampled_tokens <= 1 else 0)
    output.say(
        f"{usage.prompt_tokens} prompt tokens in {usage.prefill_seconds:.2f} s; {usage.output_tokens} output "
        f"tokens ({usage.forced_tokens} forced) at {usage.output_tokens / seconds:.1f} tokens/s."
    )


def _is_grammar(argument: str) -> bool:
    return "::=" in argument or "start:" in argument.replace(" ", "") or "\n" in argument


def _prompt(text: str, system: str | None, raw: bool) -> Prompt:
    require_text(text, "The prompt")
    if raw and system:
        raise InputError("--raw uses no chat template, so it cannot take --system.")
    if system:
        return [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return Raw(text) if raw else text
