"""Turns an automaton over bytes into the vector that `table_layout.py` describes."""

import itertools
from collections.abc import Iterable

import numpy as np

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.automaton import Automaton
from keras_samplers.constraints.fast_forward import (
    NO_TOKEN,
    ForcedTokens,
    ban_short_spellings,
)
from keras_samplers.constraints.token_classes import Moves, classify
from keras_samplers.constraints.vocabulary import Vocabulary
from keras_samplers.constraints.workspace import TooLarge
from keras_samplers.datatypes import table_layout as layout

_MOVES_PER_CHUNK = 2**20  # About this many moves are sorted at a time, to save memory.


def build_table(automaton: Automaton, vocabulary: Vocabulary) -> np.ndarray:
    """Builds `TokenTable.array`, in which no token is marked as a stop token yet."""
    classes = classify(automaton, vocabulary)
    forced = ForcedTokens.none(automaton)
    if automaton.fast_forwards.any():
        classes, forced = ban_short_spellings(automaton, vocabulary, classes)
    effects = classes.effects
    num_tokens = len(vocabulary)
    has_text = vocabulary.sizes[:num_tokens] > 0
    token_classes = classes.inside[has_text]

    # The table has two more states: one after a stop token, and then the dead one.
    stopped_state = len(automaton.complete)
    complete = np.append(automaton.complete, [True, False])
    # It also has two more classes: stop tokens, and then one that is always banned.
    stop_class = len(effects)
    banned_class = stop_class + 1
    effects.append(_effect_of_stopping(complete, stopped_state))
    statuses = _statuses(complete, [effects[i] for i in np.unique(token_classes)])
    row_of_state, class_rows, edges = _rows_and_edges(effects, statuses)

    # Tokens share a column if they have the same effect inside a text and at its start.
    # At the start only state 0 matters, so its equal entries count as one class there.
    start_row = class_rows[row_of_state[0]]
    _, firsts, groups = np.unique(start_row, return_index=True, return_inverse=True)
    start_classes = firsts[groups][classes.first][has_text]
    class_pairs, columns = np.unique(
        np.stack([token_classes, start_classes]), axis=1, return_inverse=True
    )
    reserved = [banned_class, stop_class]  # For the columns `SPECIAL` and `STOP`.
    inside, at_start = np.concatenate([[reserved, reserved], class_pairs], axis=1)
    rows = np.concatenate([class_rows[:, inside], start_row[None, at_start]])
    token_columns = np.full(num_tokens + 1, layout.SPECIAL)
    token_columns[:num_tokens][has_text] = columns.ravel() + len(reserved)

    rows_offset = layout.COLUMNS + len(token_columns)
    states_offset = rows_offset + rows.size
    row_size = rows.shape[1]
    row_pointers = rows_offset + row_of_state * row_size
    forced_tokens = np.append(forced.inside, [NO_TOKEN, NO_TOKEN])
    fields = np.stack([row_pointers, statuses, forced_tokens], axis=1)
    pointers, states = _state_records(states_offset, fields, edges)
    # The state `FIRST` is a copy of state 0 that points to the last row.
    first_state = states[: pointers[1] - pointers[0]].copy()
    first_state[layout.ROW] = states_offset - row_size
    first_state[layout.FORCED_TOKEN] = forced.first
    header = [num_tokens, pointers[0], states_offset + len(states), pointers[-1]]
    sections = header, token_columns, rows.ravel(), states, first_state
    return np.concatenate(sections, dtype="int32", casting="unsafe")


def _effect_of_stopping(complete: np.ndarray, stopped_state: int) -> Moves:
    """A stop token moves from each `complete` state to `stopped_state`."""
    sources = np.flatnonzero(complete).astype("int32")
    zeros = np.zeros_like(sources)
    return Moves(sources, zeros + stopped_state, zeros, zeros)


def _statuses(complete: np.ndarray, text_effects: Iterable[Moves]) -> np.ndarray:
    """The status of each state, given the effects of the tokens that add text."""
    can_continue = np.zeros(len(complete), bool)
    for effect in text_effects:
        can_continue[effect.sources] = True
    return np.where(complete, np.where(can_continue, layout.COMPLETE, layout.FINAL), 0)


def _rows_and_edges(
    effects: list[Moves], statuses: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Moves]:
    """Regroups the effects of the token classes by state.

    Returns:
        The index of each state's row; the distinct rows, `[rows, classes + 1]`, whose
        last column is banned; and the edges of all states.
    """
    num_states = len(statuses)
    row_indices: dict[bytes, int] = {}  # Keyed by a row's pairs of class and entry.
    row_of_state = []
    edge_chunks = []
    num_moves = sum(len(effect.sources) for effect in effects)
    num_chunks = min(num_moves // _MOVES_PER_CHUNK + 1, num_states)
    for states in np.array_split(np.arange(num_states), num_chunks):
        end_state = states[-1] + 1
        moves, classes = _moves_from(effects, states[0], end_state)
        edge_numbers, edges = _number_edges(moves, num_states)
        edge_chunks.append(edges)
        uses_too_much = np.any(moves.slack_used > layout.MOST_USED)
        if uses_too_much or np.any(edge_numbers >= layout.EDGES):
            raise TooLarge
        entries = (moves.slack_used * layout.EDGES + edge_numbers) * layout.STATUSES
        entries += statuses[moves.targets]
        cells = np.stack([classes, entries], axis=1).astype("int32")
        boundaries = np.searchsorted(moves.sources, [*states, end_state]).tolist()
        for start, stop in itertools.pairwise(boundaries):
            content = cells[start:stop].tobytes()
            row_of_state.append(row_indices.setdefault(content, len(row_indices)))
        if len(row_indices) * len(effects) > size_limits.TOKEN_TABLE_ENTRIES:
            raise TooLarge
    rows = np.full((len(row_indices), len(effects) + 1), layout.BANNED, "int32")
    for row, content in zip(rows, row_indices, strict=True):
        classes, entries = np.frombuffer(content, "int32").reshape(-1, 2).T
        row[classes] = entries
    return np.array(row_of_state), rows, _concatenate(edge_chunks)


def _concatenate(parts: Iterable[Moves]) -> Moves:
    return Moves(*map(np.concatenate, zip(*parts, strict=True)))


def _moves_from(
    effects: list[Moves], start_state: int, end_state: int
) -> tuple[Moves, np.ndarray]:
    """The moves from the states in `range(start_state, end_state)`, and their classes.

    They are sorted by state, and then by class.
    """
    limits = np.array([start_state, end_state], "int32")
    parts = [
        effect.select(slice(*effect.sources.searchsorted(limits))) for effect in effects
    ]
    moves = _concatenate(parts)
    classes = np.repeat(np.arange(len(parts)), [len(part.sources) for part in parts])
    order = np.argsort(moves.sources, kind="stable")
    return moves.select(order), classes[order]


def _number_edges(moves: Moves, num_states: int) -> tuple[np.ndarray, Moves]:
    """Merges moves that have the same source, target and new slack into one edge.

    Each state numbers its edges from 0, in the order of the token classes. Similar
    states thus give their edges the same numbers, and can share a row.

    Returns:
        The number of each move's edge, and the edges.
    """
    slack_values, slack_indices = np.unique(moves.new_slack, return_inverse=True)
    state_pairs = moves.sources.astype("int64") * num_states + moves.targets
    keys = state_pairs * len(slack_values) + slack_indices
    _, first_moves, groups = np.unique(keys, return_index=True, return_inverse=True)
    is_first_of_edge = np.zeros(len(keys), bool)
    is_first_of_edge[first_moves] = True
    edges = moves.select(is_first_of_edge)
    edge_indices = (np.cumsum(is_first_of_edge) - 1)[first_moves][groups]
    edges_of_earlier_states = np.searchsorted(edges.sources, moves.sources)
    return edge_indices - edges_of_earlier_states, edges


def _state_records(
    offset: int, fields: np.ndarray, edges: Moves
) -> tuple[np.ndarray, np.ndarray]:
    """Builds the table's section of states, which is to begin at `offset`.

    `fields` has a row for each state, with what comes before its edges.

    Returns:
        A pointer to each state, and the section.
    """
    num_states, num_fields = fields.shape
    num_edges = len(edges.sources)
    states = np.arange(num_states)
    state_starts = num_fields * states + 2 * np.searchsorted(edges.sources, states)
    edge_starts = num_fields * (edges.sources + 1) + 2 * np.arange(num_edges)
    pointers = offset + state_starts
    section = np.zeros(fields.size + 2 * num_edges, "int32")
    section[state_starts[:, None] + np.arange(num_fields)] = fields
    section[edge_starts] = pointers[edges.targets]
    section[edge_starts + 1] = edges.new_slack
    return pointers, section
