"""Runs a checkpoint's chat template, in Jinja's sandbox."""

import datetime
import functools
import json
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    import jinja2

# Transformers' tags `generation` and `endgeneration` enclose what to train on.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@functools.lru_cache(maxsize=8)
def compile_template(source: str) -> "jinja2.Template":
    """Compiles a template with the helpers and whitespace rules of Transformers."""
    import jinja2.sandbox

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = _strftime_now
    environment.filters["between_marks"] = _between_marks
    environment.globals["generation_mark"] = ""
    source = _GENERATION_TAG.sub(_as_filter_tag, source)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(
            f"The chat template is not valid Jinja. "
            f"Received: line {error.lineno}: {error}"
        ) from None


def run(
    source: str,
    messages: Sequence[Mapping[str, Any]],
    variables: Mapping[str, object],
    add_generation_prompt: bool = False,
) -> str:
    """The text that a template writes. Any error in it becomes a `ValueError`."""
    compiled = compile_template(source)
    try:
        return compiled.render(
            {"tools": None, "documents": None, **variables},
            messages=messages,
            add_generation_prompt=add_generation_prompt,
        )
    except Exception as error:  # A template is a program, and may raise anything.
        roles = [message["role"] for message in messages]
        raise ValueError(
            f"The chat template refused this conversation: {error}. "
            f"Received: roles={reprlib.repr(roles)}"
        ) from error


def has_generation_tags(source: str) -> bool:
    """Whether a template says by `{% generation %}` what the assistant writes."""
    without_comments = re.sub(r"\{#.*?#\}", "", source, flags=re.DOTALL)
    return bool(_GENERATION_TAG.search(without_comments))


def _as_filter_tag(tag: re.Match[str]) -> str:
    name = "endfilter" if tag[2] else "filter between_marks(generation_mark)"
    return f"{tag[1]}{name}{tag[3]}"


def _between_marks(text: str, mark: str) -> str:
    return f"{mark}{text}{mark}"


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's `tojson`, which would sort the keys and escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _strftime_now(date_format: str) -> str:
    return datetime.datetime.now().strftime(date_format)
