"""The schema of a Pydantic class, narrowed to JSON that the class itself accepts.

Pydantic's own schema is looser than its validator: a `Decimal` may be any string, and
the keys of a `dict[int, str]` any text. Import this module only for such a class.
"""

import inspect
import re
from typing import Any, TypeAlias

from pydantic.json_schema import GenerateJsonSchema

from keras_samplers.constraints.schema import formats
from keras_samplers.constraints.schema.keyword_checks import NUMBER_PATTERN, is_number

Schema: TypeAlias = dict[str, Any]

# The names of the bounds in Pydantic, and in a schema.
_NUMBER_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_MOST_DIGITS = 15  # A number under `NUMBER_PATTERN` has no more than this anyway.
_FRACTION = r"-?\d{1,15}(/[1-9]\d{0,14})?"
_PLAIN_NUMBER = r"(0|[1-9]\d{0,14})(\.\d{1,15})?"


def _base64(last_two_digits: str) -> str:
    digit = f"[A-Za-z0-9{last_two_digits}]"
    padded = f"{digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]="
    return f"({digit}{{4}})*({padded})?"


# What a whole string must match, for the formats that Pydantic adds or limits.
_PATTERNS_BY_FORMAT = {
    "base64": _base64("+/"),
    "base64url": _base64("_-"),
    "duration": r"(\D+\d{1,5})+\D",  # Larger counts overflow a `timedelta`.
    "fraction": _FRACTION,
    "ipvanyaddress": "|".join(formats.FORMATS["ipv4"] + formats.FORMATS["ipv6"]),
}
# The same for `bytes`, by the config's `val_json_bytes`.
_BYTES_PATTERNS = {"base64": _base64("_-"), "hex": "([0-9a-fA-F]{2})*"}


def schema_of(model_class: Any) -> Schema:
    """The result of the class's `model_json_schema`, narrowed if it allows that."""
    try:
        inspect.signature(model_class.model_json_schema).bind(schema_generator=None)
    except TypeError:  # The class has a method of its own, which we cannot adjust.
        return model_class.model_json_schema()
    return model_class.model_json_schema(schema_generator=NarrowSchemas)


class NarrowSchemas(GenerateJsonSchema):
    """Each method gets the description of a type that Pydantic's validator has."""

    def generate_inner(self, schema: Any) -> Schema:
        result = super().generate_inner(schema)
        if pattern := _PATTERNS_BY_FORMAT.get(str(result.get("format"))):
            result.setdefault("pattern", f"^({pattern})$")
        # A limit on a union, or after a validator, keeps Pydantic's name.
        for name, keyword in _NUMBER_KEYWORDS.items():
            if is_number(result.get(name)):
                result[keyword] = result.pop(name)
        digit_limits = result.get("max_digits"), result.get("decimal_places")
        if result.get(NUMBER_PATTERN) == "":
            result[NUMBER_PATTERN] = _digits_pattern(*digit_limits)
        return result

    def decimal_schema(self, schema: Any) -> Schema:
        digits = _digits_pattern(schema.get("max_digits"), schema.get("decimal_places"))
        result: Schema = {"type": ["number", "string"], NUMBER_PATTERN: digits}
        for name, keyword in _NUMBER_KEYWORDS.items():
            if (bound := schema.get(name)) is not None:
                result[keyword] = int(bound) if bound == int(bound) else float(bound)
        return result

    def fraction_schema(self, schema: Any) -> Schema:
        number, text = super().fraction_schema(schema)["anyOf"]
        if schema.keys() & _NUMBER_KEYWORDS.keys():  # Only a number can be compared.
            return number
        return {"anyOf": [number, text | {"pattern": f"^({_FRACTION})$"}]}

    def complex_schema(self, schema: Any) -> Schema:
        pattern = f"^-?{_PLAIN_NUMBER}(j|[+-]{_PLAIN_NUMBER}j)?$"
        return {"type": "string", "pattern": pattern}

    def str_schema(self, schema: Any) -> Schema:
        result = super().str_schema(schema)
        strips = schema.get("strip_whitespace", self._config.str_strip_whitespace)
        if strips and ("minLength" in result or "pattern" in result):
            result["not"] = {
                "pattern": r"^\s|\s$"
            }  # Those checks follow the stripping.
        return result

    def bytes_schema(self, schema: Any) -> Schema:
        result = super().bytes_schema(schema)
        encoding = self._config.config_dict.get("val_json_bytes")
        if encoding in _BYTES_PATTERNS:
            result["pattern"] = f"^({_BYTES_PATTERNS[encoding]})$"
        elif "maxLength" in result:  # It counts bytes, and not characters.
            result["pattern"] = r"^[\x00-\x7f]*$"
        return result

    def datetime_schema(self, schema: Any) -> Schema:
        if schema.get("tz_constraint") == "naive":
            return {"type": "string", "pattern": f"^({formats.LOCAL_DATE_TIME})$"}
        return super().datetime_schema(schema)

    def url_schema(self, schema: Any) -> Schema:
        return super().url_schema(schema) | _url_keywords(schema)

    def multi_host_url_schema(self, schema: Any) -> Schema:
        return super().multi_host_url_schema(schema) | _url_keywords(schema)

    def dict_schema(self, schema: Any) -> Schema:
        result = super().dict_schema(schema)
        if "keys_schema" in schema:
            keys = self.generate_inner(schema["keys_schema"])
            if "$ref" in keys:  # An `Enum`, or an alias of a type.
                keys = self.get_schema_from_definitions(keys["$ref"]) or keys
            if keys not in ({}, {"type": "string"}):
                result["propertyNames"] = _as_keys(keys)
        return result

    def model_fields_schema(self, schema: Any) -> Schema:
        result = super().model_fields_schema(schema)
        # A field's other names are no free properties: the class checks their values.
        fields = schema["fields"]
        names = {x for name in fields for x in (name, *_aliases(fields[name]))}
        if other_names := sorted(names - result["properties"].keys()):
            result.setdefault("propertyNames", {"not": {"enum": other_names}})
        return result


def _digits_pattern(max_digits: int | None, places: int | None) -> str:
    """The `NUMBER_PATTERN` of a `Decimal` with these limits."""
    if places is None:
        if max_digits is None:
            return ""
        most = min(max_digits, _MOST_DIGITS)
        return rf"^-?((\d\.?){{1,{most}}}|0\.\d{{1,{most}}})$"
    whole_digits = _MOST_DIGITS if max_digits is None else max_digits - places
    places = min(places, max_digits or places, _MOST_DIGITS)
    if whole_digits < 1:  # Even a plain zero would have a whole digit.
        return rf"^-?0\.\d{{0,{places - 1}}}[1-9]$"
    fraction = rf"(\.\d{{1,{places}}})?" if places else ""
    return rf"^-?\d{{1,{min(whole_digits, _MOST_DIGITS)}}}{fraction}$"


def _url_keywords(schema: Any) -> Schema:
    """Asks for one of the allowed schemes, and for a host."""
    schemes = "|".join(map(re.escape, schema.get("allowed_schemes") or ()))
    schemes = schemes or "[a-z][a-z0-9]*"
    return {
        "format": "uri",
        "pattern": f"^({schemes})://{formats.HOST_AND_PORT}([/?#]|$)",
        "not": {"pattern": "^file://[^/]*:"},  # A file's address has no port.
    }


def _as_keys(schema: Schema) -> Schema:
    """The schema of the strings that spell a dict's keys, given that of the keys."""
    if schema.get("type") == "boolean":
        return {"enum": ["true", "false"]}
    if schema.get("type") not in ("integer", "number"):
        return schema
    if "enum" in schema and "title" in schema:  # An `Enum`, unlike a `Literal`.
        return {"enum": [str(value) for value in schema["enum"]]}
    if "enum" in schema or "const" in schema:
        return schema  # Pydantic reads no such key from JSON, and no string meets this.
    pattern = r"^-?\d+$" if schema["type"] == "integer" else ""
    return schema | {"type": "string", NUMBER_PATTERN: pattern}


def _aliases(field: Any) -> list[str]:
    """The properties in which Pydantic looks for a field, besides its name."""
    alias = field.get("validation_alias", [])
    if isinstance(alias, str):
        return [alias]
    # It is one path of keys, or a list of such paths.
    paths = alias if all(isinstance(path, list) for path in alias) else [alias]
    return [path[0] for path in paths]
