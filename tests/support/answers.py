"""Puts the pieces of a stream with `details=True` together again."""

import pytest

import keras_samplers as ks


def joined(pieces):
    """The `Answer` that one sequence's pieces add up to, with approximate numbers."""
    pieces = list(pieces)
    (last,) = [piece for piece in pieces if piece.finish_reason is not None]
    after_last = pieces[pieces.index(last) + 1 :]
    assert not any(piece.text or piece.token_ids for piece in after_last)
    assert {piece.prompt_length for piece in pieces} == {last.prompt_length}
    log_probs = [x for piece in pieces for x in piece.token_log_probs]
    thoughts = [piece.reasoning for piece in pieces if piece.reasoning is not None]
    return ks.Answer(
        text=None if last.text is None else "".join(piece.text for piece in pieces),
        token_ids=[token for piece in pieces for token in piece.token_ids],
        token_log_probs=pytest.approx(log_probs, abs=1e-4),
        score=pytest.approx(sum(piece.score for piece in pieces), abs=1e-3),
        finish_reason=last.finish_reason,
        prompt_length=last.prompt_length,
        reasoning="".join(thoughts) if thoughts else None,
        tool_calls=[call for piece in pieces for call in piece.tool_calls],
        message=last.message,
    )
