import dataclasses
import datetime
import enum
import ipaddress
import pathlib
import typing
import uuid
from decimal import Decimal
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

import handrail
from tests.helpers import smallest_budget


class Colour(enum.Enum):
    RED = "red"
    ONE = 1


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=0, le=9, alias="livesLeft")


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list["Dog"] = []


class Open(BaseModel, extra="allow"):
    a: bool


@dataclasses.dataclass
class Point:
    x: float
    colour: Colour | None = None


class Row(TypedDict):
    when: datetime.date
    tags: set[str]


TYPES = [
    *(int, float, str, bool, bytes, list, dict, type(None), Colour, Cat, Dog, Open, Point, Row),
    *(Decimal, datetime.datetime, datetime.time, datetime.timedelta, uuid.UUID, pathlib.Path),
    *(ipaddress.IPv4Address, ipaddress.IPv6Address, pydantic.UUID4, pydantic.HttpUrl, pydantic.NaiveDatetime),
    Literal["a", 1, None],
    int | str | None,
    tuple[int, Colour],
    frozenset[Colour],
    dict[int, bool],
    dict[pydantic.PositiveInt, int],
    dict[Decimal, int],
    Annotated[datetime.date, Field(ge=datetime.date(2020, 2, 28), lt=datetime.date(2020, 3, 2))],
    pydantic.PastDate,
    pydantic.FutureDatetime,
    dict[Literal["a", "b"], int],
    Annotated[set[int], Field(min_length=3)],
    Annotated[Cat | Dog, Field(discriminator="kind")],
    Annotated[Decimal, Field(gt=5, lt=6)],
    Annotated[Decimal, Field(max_digits=5, decimal_places=2)],
    Annotated[str, Field(pattern=r"^[A-Z]{2}\d+$", max_length=5)],
    dict[Annotated[str, Field(pattern="^k")], int],
]


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[:50])
def test_random_answers_are_values_of_the_type(model, kind):
    least, adapter = smallest_budget(model, kind), pydantic.TypeAdapter(kind)
    for result in model.ask_all(handrail.Ask(f"{n}", kind, max_tokens=least + 4 * n) for n in range(20)):
        assert result.value == adapter.validate_json(result.text)


def test_a_typed_dict_from_the_standard_library(model):
    class Native(typing.TypedDict):
        point: Point
        note: typing.NotRequired[str]

    assert isinstance(model.ask("Go.", Native, max_tokens=19).value["point"], Point)
    assert handrail.compile(list[Native] | None).accepts('[{"point": {"x": 1}}]')


def test_a_field_with_an_alias_path_is_asked_for_by_name(model):
    class Deep(BaseModel):
        first: bool = Field(validation_alias=pydantic.AliasPath("flags", 0))

    assert model.ask("Go.", Deep).value.first in (True, False)


def test_a_class_gets_other_keys_only_if_it_keeps_them():
    assert handrail.compile(Open).accepts('{"a": true, "b": 1}')
    assert handrail.compile(Cat).accepts('{"livesLeft": 1}')
    assert not handrail.compile(Cat).accepts('{"lives": 1}')


@pytest.mark.parametrize("constraint", ['{"type": "string"}', ["a", "b"], typing.Callable, object(), None])
def test_what_is_no_constraint(constraint):
    with pytest.raises(handrail.ConstraintError):
        handrail.compile(constraint)
