"""All that the constraint of a Pydantic class allows, the class itself accepts."""

import datetime
import enum
import json
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import Field

import keras_samplers as ks
from tests.constraints.test_properties import CASES, walks


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


class Up(pydantic.BaseModel):
    way: Literal[1] = Field(1, alias="Way")
    height: int


class Down(pydantic.BaseModel):
    way: Literal[2] = Field(2, alias="Way")


class Size(enum.IntEnum):
    SMALL = 1
    LARGE = 2


def limited(kind, **limits):
    return Annotated[kind, Field(**limits)]


UUID = "123e4567-e89b-42d3-a456-426614174000"
PET = limited(Cat | Dog, discriminator="kind")
PRICE = limited(Decimal, ge=0, max_digits=5, decimal_places=2)
# For each type: a value that must be allowed, and one that the class refuses.
TYPES = {
    "tag": (PET, {"kind": "cat", "lives": 9}, {"lives": 9}),
    "tags": (list[PET | None], [{"kind": "dog", "name": ""}], [{"name": ""}]),
    "tag alias": (limited(Up | Down, discriminator="way"), {"Way": 2}, {}),
    "uuid4": (pydantic.UUID4, UUID, UUID.replace("-4", "-1")),
    "uuid1": (pydantic.UUID1, UUID.replace("-42d", "-12d"), UUID),
    "decimal": (Decimal, "-12.50", ""),
    "decimal number": (Decimal | None, 1.5e-7, "1.2.3"),
    "decimal bounds": (limited(Decimal, gt=Decimal("0.1"), le=5), "5.0", "0.1"),
    "price": (PRICE, 999.99, 0.001),
    "price text": (PRICE, "12.50", "-1"),
    "digits": (limited(Decimal, max_digits=3), 0.125, 12.25),
    "no whole digit": (limited(Decimal, max_digits=2, decimal_places=2), 0.25, 1.5),
    "cents": (limited(Decimal, multiple_of=Decimal("0.05")), 1.15, "1.16"),
    "after a validator": (
        Annotated[Decimal, pydantic.AfterValidator(abs), Field(gt=3, decimal_places=1)],
        3.5,
        3.25,
    ),
    "fraction": (Fraction, "1/3", "a"),
    "complex": (complex, "1+2j", "a"),
    "naive": (pydantic.NaiveDatetime, "2024-02-29T10:00:00", "2024-02-29T10:00:00Z"),
    "aware": (pydantic.AwareDatetime, "2024-02-29T10:00:00Z", "2024-02-29T10:00:00"),
    "time": (datetime.time, "10:00:00Z", "a"),
    "duration": (datetime.timedelta, "P3DT4H", "P999999999Y"),
    "http": (pydantic.HttpUrl, "https://a.org:8080/b?c#d", "ftp://a.org"),
    "url": (pydantic.AnyUrl, "s3://bucket/key", "http:"),
    "hosts": (pydantic.PostgresDsn, "postgres://localhost/db", "a"),
    "address": (pydantic.IPvAnyAddress, "::1", "a"),
    "base64": (pydantic.Base64Bytes, "YQ==", "Y"),
    "bytes": (limited(bytes, max_length=2), "ab", "éé"),
    "stripped": (pydantic.constr(strip_whitespace=True, min_length=2), "a b", "a "),
    "int keys": (dict[limited(int, ge=0), bool], {"12": True}, {"a": True}),
    "float keys": (dict[float, None], {"1.5": None}, {"": None}),
    "bool keys": (dict[bool, None], {"true": None}, {"a": None}),
    "enum keys": (dict[Size, None], {"1": None}, {"3": None}),
    "pattern keys": (dict[limited(str, pattern="^a"), int], {"ab": 1}, {"b": 1}),
    "union bound": (limited(int | float, gt=0), 0.5, -1),
    "mixed literal": (Literal[1, "a"], 1, 2),
    "no bound": (limited(float, le=float("inf")), 1.5, "a"),
}


def assert_agrees(model_class, valid, invalid):
    constraint = ks.JsonSchema(model_class, max_depth=1)
    with pytest.raises(pydantic.ValidationError):
        model_class.model_validate_json(json.dumps(invalid))
    assert not constraint.matches(json.dumps(invalid))
    assert constraint.matches(json.dumps(valid))
    texts = walks(ks.JsonSchema(model_class, additional_properties=False), len(CASES))
    assert texts
    for text in (json.dumps(valid), *texts):
        model_class.model_validate_json(text)


@pytest.mark.parametrize("name", TYPES)
def test_the_class_accepts_what_its_constraint_allows(name):
    annotation, valid, invalid = TYPES[name]
    model_class = pydantic.create_model("Record", a=(annotation, ...))
    assert_agrees(model_class, {"a": valid}, {"a": invalid})


def test_a_fields_other_names_are_no_free_properties():
    class Renamed(pydantic.BaseModel, populate_by_name=True):
        a: int = Field(0, validation_alias=pydantic.AliasChoices("b", "c"))

    for name in "ac":
        assert_agrees(Renamed, {"b": 1}, {name: "x"})


@pytest.mark.parametrize("encoding", ["base64", "hex"])
def test_bytes_have_the_encoding_of_the_config(encoding):
    class Encoded(pydantic.BaseModel, val_json_bytes=encoding):
        a: bytes

    assert_agrees(Encoded, {"a": "abcd"}, {"a": "?"})


def test_the_schema_of_a_class_keeps_its_tag_and_its_uuids_version():
    model_class = pydantic.create_model("Record", a=(PET | pydantic.UUID4, ...))
    matches = ks.JsonSchema(model_class.model_json_schema()).matches
    values = [UUID, {"kind": "cat", "lives": 9}, "a", {"lives": 9}]
    allowed = [matches(json.dumps({"a": value})) for value in values]
    assert allowed == [True, True, False, False]


def test_a_class_may_write_its_own_schema():
    class Fixed(pydantic.BaseModel):
        @classmethod
        def model_json_schema(cls):
            return {"const": 7}

    assert ks.JsonSchema(Fixed).matches("7")
