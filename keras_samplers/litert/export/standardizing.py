"""Translates a `TextVectorization` layer's `standardize` into `tokenizers` normalizers.

A function is traced, and each of its ops is translated. Trying it on some texts would
not show all that it does.
"""

import re
import string
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tokenizers import Regex, normalizers

Normalizers: TypeAlias = list[Any]

_ASCII_PUNCTUATION = r"[!-/:-@\[-`{-~]"
_OUTER_WHITESPACE = r"\A[ \t-\r]+|[ \t-\r]+\z"
_FINAL_SIGMA = r"(?<=\p{Cased})\x{3A3}(?!\p{Cased})"
# The patterns that we translate: a plain text, or one class of characters.
_LITERAL = re.compile(r"(?:[^\\.^$*+?()\[\]{}|]|\\\W)+")
_CLASS = r"\[\^?+\]?+(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\\[dswDSW]|\\[pP]\{\w+\}"
_ONE_CLASS = re.compile(rf"(?P<group>\()?(?P<class>{_CLASS})(?P<run>\+)?(?(group)\))")
_WHOLE_MATCH = re.compile(r"\\[01]")
_MOST_REPLACEMENTS = 1024


def normalizers_for(standardize: str | Callable[..., Any] | None) -> Normalizers:
    """The steps that act as `standardize`. A `ValueError` names an op that has none."""
    if callable(standardize):
        return _translate_function(standardize)
    steps = []
    if standardize and standardize.startswith("lower"):
        steps += _ascii_lowercase()
    if standardize and standardize.endswith("strip_punctuation"):
        steps.append(normalizers.Replace(Regex(_ASCII_PUNCTUATION), ""))
    return steps


def _translate_function(function: Callable[..., Any]) -> Normalizers:
    traced = tf.function(lambda texts: function(texts), autograph=False)
    graph = traced.get_concrete_function(tf.TensorSpec([None], "string")).graph
    op = _without_added_words(graph.outputs[0].op)
    steps: Normalizers = []
    while op is not graph.inputs[0].op:
        steps = _translate_op(op) + steps
        op = op.inputs[0].op
    return steps


def _without_added_words(op: tf.Operation) -> tf.Operation:
    """Skips a last op that puts words around a text, as in "[START] text [END]".

    Their ids are found as those of any tokenizer's special tokens are.
    """
    while op.type == "Identity":
        op = op.inputs[0].op
    if op.type != "StringJoin" or op.get_attr("separator") != b" ":
        return op
    texts = [tensor.op for tensor in op.inputs if tensor.op.type != "Const"]
    return texts[0] if len(texts) == 1 else op


def _translate_op(op: tf.Operation) -> Normalizers:
    if op.type == "Identity":
        return []
    if op.type == "StringLower" and not op.get_attr("encoding"):
        return _ascii_lowercase()
    if op.type == "StringLower":
        final_sigma = normalizers.Replace(Regex(_FINAL_SIGMA), "\u03c2")
        return [final_sigma, normalizers.Lowercase()]
    if op.type == "StringStrip":
        return [normalizers.Replace(Regex(_OUTER_WHITESPACE), "")]
    if op.type == "NormalizeUTF8":
        form = op.get_attr("normalization_form").decode().upper()
        return [getattr(normalizers, form)()]
    if op.type == "StaticRegexReplace" and op.get_attr("replace_global"):
        pattern = op.get_attr("pattern").decode()
        return _translate_replacement(pattern, op.get_attr("rewrite").decode())
    raise ValueError(f"its `standardize` uses the op {op.type}")


def _ascii_lowercase() -> Normalizers:
    return [normalizers.Replace(x, x.lower()) for x in string.ascii_uppercase]


def _translate_replacement(pattern: str, rewrite: str) -> Normalizers:
    is_constant = "\\" not in rewrite
    if is_constant and _LITERAL.fullmatch(pattern):
        return [normalizers.Replace(re.sub(r"\\(\W)", r"\1", pattern), rewrite)]
    if match := _ONE_CLASS.fullmatch(pattern):
        code_points = _members(match["class"])
        if is_constant:
            regex = Regex(_character_class(code_points) + (match["run"] or ""))
            return [normalizers.Replace(regex, rewrite)]
        # Each character gets a step, so no step may add what another one replaces.
        parts = _WHOLE_MATCH.split(rewrite)
        added = "".join(parts)
        is_safe = (
            "\\" not in added and not np.isin([*map(ord, added)], code_points).any()
        )
        if is_safe and not match["run"] and len(code_points) <= _MOST_REPLACEMENTS:
            characters = map(chr, code_points)
            return [normalizers.Replace(x, x.join(parts)) for x in characters]
    raise ValueError(f"its `standardize` replaces {pattern!r} with {rewrite!r}")


def _members(character_class: str) -> np.ndarray:
    """The code points that TensorFlow matches. Other engines read a class otherwise."""
    code_points = np.r_[:0xD800, 0xE000 : sys.maxunicode + 1].astype("int32")
    characters = tf.strings.unicode_encode(code_points[:, None], "UTF-8")
    return code_points[tf.strings.regex_full_match(characters, character_class).numpy()]


def _character_class(code_points: np.ndarray) -> str:
    """A pattern that matches one of these sorted code points."""
    runs = np.split(code_points, np.flatnonzero(np.diff(code_points) > 1) + 1)
    return "[" + "".join(rf"\x{{{x[0]:X}}}-\x{{{x[-1]:X}}}" for x in runs) + "]"
