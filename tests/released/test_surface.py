"""What programs can rely on: Python signatures, flags, routes, request fields and metrics.

`surface.txt` has one fact a line, of every release so far. A later release may only add lines. To add those
of today: python -m tests.released.test_surface
"""

import dataclasses
import importlib
import inspect
import json
import typing
from importlib.metadata import entry_points, metadata
from pathlib import Path

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

import handrail
from handrail.cli.main import build_app
from tests.serving import serving

PINNED = Path(__file__).with_name("surface.txt")
MODULES = {
    "handrail": None,
    "handrail.ray": None,
    "handrail.compat.exllamav2": None,
    "handrail.compat.exllamav2.generator": None,
    "handrail.compat.exllamav2.generator.filters": None,
    "handrail.server.config": ["Config"],
}
# Programs get these from Handrail. Their constructors take private objects.
HANDED_OUT = {"Constraint", "Context", "Job", "Model", "Stream", "Streams", "Tokenizer"}
LIMITS = ("minimum", "maximum", "minItems", "maxItems", "pattern")


def python_facts():
    for module_name, names in MODULES.items():
        module = importlib.import_module(module_name)
        for name in names or module.__all__:
            yield f"{module_name} has {name}"
            yield from _object_facts(name, getattr(module, name))
    with handrail.load("test:random") as model:
        for each in (model, handrail.Ask("Go."), handrail.BudgetError(""), handrail.Confidence(1)):
            yield from (f"{type(each).__name__} has {name}" for name in vars(each) if name[0] != "_")
    yield from (f"script {each.value}" for each in entry_points(group="console_scripts", name="handrail"))
    yield from (f"extra {name}" for name in metadata("handrail").get_all("Provides-Extra"))


def _object_facts(name, thing):
    if not inspect.isclass(thing):
        yield from _call_facts(name, thing)
        return
    ours = [base for base in thing.__mro__ if base.__module__.startswith("handrail")]
    bases = [base for base in thing.__mro__[1:-1] if base.__module__ in ("builtins", "handrail.errors")]
    yield from (f"{name} is a {base.__name__}" for base in bases)
    members = {member for base in ours for member in vars(base)}
    members |= (
        {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
    )
    if name not in HANDED_OUT and members & {"__init__", "__new__"}:
        yield from _call_facts(name, thing.__init__ if "__init__" in members else thing.__new__)
    protocols = {
        f"__{each}__" for each in ("call", "await", "enter", "aenter", "iter", "aiter", "next", "anext")
    }
    for member in (each for each in members if each[0] != "_" or each in protocols):
        yield f"{name} has {member}"
        if callable(value := getattr(thing, member, None)):
            yield from _object_facts(f"{name}.{member}", value)


def _call_facts(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name[0] != "_"]
    required = [p.name for p in parameters if p.default is p.empty and not p.kind.name.startswith("VAR")]
    yield f"{'async ' * inspect.iscoroutinefunction(function)}{name}() requires {required}"
    for place, parameter in enumerate(parameters):
        where = f" at {place}" * (parameter.kind is parameter.POSITIONAL_OR_KEYWORD)
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        shown = parameter.kind.name if parameter.kind.name.startswith("VAR") else parameter.name
        yield f"{name}() takes {shown}{where}{default}"
    for variant in typing.get_overloads(function) or [function]:
        for hint in variant.__annotations__.values():
            if typing.get_origin(hint) is typing.Unpack:
                options = typing.get_args(hint)[0].__annotations__
                yield from (f"{name.rpartition('.')[2]}() takes the option {each}" for each in options)


def command_facts():
    root = typer.main.get_command(build_app())
    for name, command in {"handrail": root, **root.commands}.items():
        yield f"{name} requires {[each.name for each in command.params if each.required]}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        hints = typing.get_type_hints(command.callback)
        for parameter in command.params:
            spellings = [*parameter.opts, *parameter.secondary_opts]
            for flag in [f"argument {arguments.index(parameter)}"] if parameter in arguments else spellings:
                yield from (f"{name} {flag} takes {each}" for each in _accepted(hints[parameter.name]))
                yield from [f"{name} {flag} = {parameter.default!r}"] * (parameter.default is not None)
                yield from [f"{name} {flag} reads {parameter.envvar}"] * bool(parameter.envvar)


def _accepted(hint):
    if typing.get_origin(hint) is list:
        return [f"many {each}" for each in _accepted(typing.get_args(hint)[0])]
    if members := typing.get_args(hint):
        return [each for member in members if member is not type(None) for each in _accepted(member)]
    return [hint.__name__ if inspect.isclass(hint) else repr(hint)]


def http_facts():
    with serving() as server:
        server.post(max_tokens=1)
        spec, metrics = server.http.get("/openapi.json").json(), server.http.get("/metrics").text
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            yield f"{method.upper()} {path}"
            if body := operation.get("requestBody"):
                schema = body["content"]["application/json"]["schema"]
                yield from _field_facts(path, schema, spec["components"]["schemas"])
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples if family.name.startswith("handrail_") else ():
            yield f"metric {sample.name} is a {family.type} by {sorted(sample.labels)}"


def _field_facts(name, schema, components):
    if "$ref" in schema:
        yield from _field_facts(name, components[schema["$ref"].rpartition("/")[2]], components)
    for branch in schema.get("anyOf", ()):
        yield from _field_facts(name, branch, components)
    if "type" in schema:
        limits = "".join(f", {key} {schema[key]}" for key in LIMITS if key in schema)
        required = f", requires {schema.get('required', [])}" * ("properties" in schema)
        yield f"{name} takes {schema['type']}{limits}{required}"
    yield from (f"{name} takes {value!r}" for value in schema.get("enum", ()))
    if schema.get("default") is not None and "$ref" not in schema:
        yield f"{name} = {json.dumps(schema['default'])}"
    for key, member in schema.get("properties", {}).items():
        yield from _field_facts(f"{name} {key}", member, components)
    if "items" in schema:
        yield from _field_facts(f"{name}[]", schema["items"], components)


KINDS = {"python": python_facts, "command": command_facts, "http": http_facts}


def _found(kind):
    return {f"{kind}: {fact}" for fact in KINDS[kind]()}


@pytest.mark.parametrize("kind", KINDS)
def test_all_that_was_released_is_still_there(kind):
    pinned = {line for line in PINNED.read_text().splitlines() if line.startswith(f"{kind}: ")}
    assert len(pinned) > 100
    assert sorted(pinned - _found(kind)) == []


if __name__ == "__main__":
    facts = set(PINNED.read_text().splitlines()).union(*map(_found, KINDS))
    PINNED.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
