"""Chooses the cases of large grids that CI runs. `-m by_hand` runs the others."""

import collections

import numpy as np
import pytest


def _groups(items, key):
    found = collections.defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return found.values()


def _test(item):
    return item.path, item.originalname, item.get_closest_marker("slow") is None


def _one_mode_each(cases):
    """The modes take turns, so that each mode and each other case is run."""

    def others(item):
        name = item.callspec.id.split("-")
        name.remove(item.callspec.params["mode"])
        return tuple(name)

    groups = _groups(cases, others)
    if len(groups) < max(map(len, groups)):
        return cases
    return [modes[i % len(modes)] for i, modes in enumerate(groups)]


def thin(items):
    """Marks as `by_hand` all but one mode of a case, and all but `some(n)` cases."""
    grids = (
        x
        for x in items
        if hasattr(x, "callspec") and not x.get_closest_marker("by_hand")
    )
    for cases in _groups(grids, _test):
        kept = cases
        if cases[0].callspec.params.get("mode") in ("eager", "graph", "xla"):
            kept = _one_mode_each(cases)
        if some := cases[0].get_closest_marker("some"):
            places = np.linspace(0, len(kept) - 1, some.args[0]).round()
            kept = [kept[int(i)] for i in places]
        for item in set(cases) - set(kept):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.by_hand)
