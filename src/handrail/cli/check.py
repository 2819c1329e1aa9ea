"""`handrail check`: how a schema is enforced, and where an instance is rejected. It needs no model."""

import json
import os
import re
import sys
from dataclasses import asdict
from typing import Annotated, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Exit

from handrail.batch.files import parse_json, read_data
from handrail.cli import output
from handrail.cli.options import AsJson
from handrail.cli.schemas import DocumentFlags, read_documents, read_schema, warn_of_schema
from handrail.constraints.compiler import Constraint, compile, compiled_of
from handrail.constraints.schemas.report import findings
from handrail.errors import ConstraintError, InputError
from handrail.wire.rows import json_line

_VERDICTS = {
    "exact": "The schema is enforced exactly.",
    "subset": "Every answer is valid, but some valid values cannot be written.",
    "refused": "The schema cannot be enforced.",
}
_OTHER_FORM = "It is valid, but answers keep their keys in schema order, and their numbers in a plain form."
_STYLES = {"exact": "green", "subset": "yellow", "ignored": "yellow", "refused": "red"}


def check(
    *,
    schema: Annotated[str, Argument(help="A JSON Schema: a JSON or YAML file, or the JSON itself.")],
    instance: Annotated[str | None, Argument(help="A value to try: a file, or the JSON itself.")] = None,
    document: DocumentFlags = None,
    as_json: AsJson = False,
) -> None:
    """Say how a schema is enforced, keyword by keyword, and where an instance is first rejected."""
    report: dict[str, Any]
    given, documents = read_schema(schema), read_documents(document)
    try:
        constraint = compile(given, documents=documents)
    except ConstraintError as error:
        pointer = error.pointer or ""
        refused = {"pointer": pointer, "keyword": pointer.rpartition("/")[2], "enforcement": "refused"}
        _print({"enforcement": "refused", "keywords": [{**refused, "note": str(error)}]}, as_json)
        raise
    warn_of_schema(given)
    lowered = compiled_of(constraint).schema
    assert lowered is not None
    keywords = [asdict(finding) for finding in findings(lowered)]
    partial = any(keyword["enforcement"] == "subset" for keyword in keywords)
    report = {"enforcement": "subset" if partial else "exact", "keywords": keywords}
    if instance is not None:
        report["instance"] = _check_instance(constraint, _read_instance(instance))
    _print(report, as_json)
    if instance is not None and not report["instance"]["accepted"]:
        raise Exit(1)


def _read_instance(argument: str) -> Any:
    if re.match(r'\s*([-\d{\["]|(true|false|null)$)', argument) and not os.path.isfile(argument):  # noqa: PTH113
        return parse_json(argument, "The instance")
    value = read_data(argument)
    try:
        json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"{argument} holds something that is not a JSON value.") from None
    return value


def _check_instance(constraint: Constraint[Any], value: Any) -> dict[str, Any]:
    """The value is put in the form that answers have, so the file's own spacing does not matter."""
    compiled = compiled_of(constraint)
    data = json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")
    count, _, complete = compiled.replay(data)
    if complete and count == len(data):
        return {"accepted": True}
    # A text can reach a dead end before a byte is refused: a number that is already too large, say.
    position = compiled.start()
    for at, byte in enumerate(data[:count]):
        after = position.step(byte)
        if after is None or (count - at < 200 and after.ending() is None):
            count = at
            break
        position = after
    assert compiled.schema is not None
    valid = compiled.schema.is_valid(json.loads(data.decode(errors="replace")))
    return {
        "accepted": False,
        "pointer": position.pointer(data[min(count, len(data) - 1)]),
        "offset": len(data[:count].decode(errors="ignore")),
        "before": data[:count].decode(errors="ignore")[-40:],
        "rejected": data[count:].decode(errors="ignore")[:20],
        "note": _OTHER_FORM if valid else "",
    }


def _print(report: dict[str, Any], as_json: bool) -> None:
    if as_json or not sys.stdout.isatty():
        sys.stdout.write(json_line(report))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in ("Keyword", "Enforcement", "Note"):
        table.add_column(title, overflow="fold")
    for row in report["keywords"]:
        enforcement = Text(row["enforcement"], style=_STYLES[row["enforcement"]])
        table.add_row(Text(output.escaped(row["pointer"])), enforcement, Text(output.escaped(row["note"])))
    Console().print(table)
    print(_VERDICTS[report["enforcement"]])
    if (tried := report.get("instance")) and tried["accepted"]:
        print("The instance is accepted.")
    elif tried:
        output.print_text(f"The instance is rejected at {tried['pointer'] or 'its root'}. {tried['note']}")
        output.print_text(f"  {tried['before']}{tried['rejected']}\n  {' ' * len(tried['before'])}^")
