"""Decides what becomes of each keyword that cannot be enforced.

If it is in a branch of an `anyOf` or a `oneOf` that has a better one, the branch is
left out, and all that is generated stays valid. Otherwise it goes to the report, which
refuses or ignores it.
"""

from collections.abc import Iterator

from keras_samplers.constraints.schema.report import Report
from keras_samplers.constraints.schema.rules import Items, Members, Rule, Union
from keras_samplers.constraints.workspace import memoized


def resolve(root: Rule, report: Report, leave_out: bool) -> None:
    """Reports each "unenforced" rule under `root`, or leaves out its branch in place.

    Args:
        root: The whole schema.
        report: Is told of both.
        leave_out: Whether branches may be left out.
    """
    rules = list(_walk(root))
    if not any(rule.kind == "unenforced" for rule in rules):
        return
    causes = _find_causes(rules)
    # To fail a union a value must fail every branch, so none can be left out there.
    negated = {part for rule in causes if rule.kind == "not" for part in _walk(rule)}
    kept = negated.union(causes) if leave_out else set(rules)
    for rule in _walk(root):
        if rule.kind == "unenforced":
            report.cannot_enforce(rule.value.keyword, rule.path, rule.value.reason)
        elif isinstance(rule.value, Union) and rule not in kept:
            for index, branch in enumerate(rule.value):
                if cause := causes.get(branch):
                    keyword, reason = cause.value
                    report.leave_out(branch.path, keyword, cause.path, reason)
                    rule.value[index] = Rule("left out", _relaxed(branch), branch.path)


def _children(rule: Rule) -> list[Rule]:
    if rule.kind == "left out":
        return []
    if isinstance(rule.value, Members | Items):
        return [rule.value.rule]
    if isinstance(rule.value, Rule):
        return [rule.value]
    return rule.value if isinstance(rule.value, list) else []


def _walk(root: Rule) -> Iterator[Rule]:
    """Yields each rule once, and only then looks at its children."""
    seen = {root}
    queue = [root]
    for rule in queue:
        yield rule
        for child in _children(rule):
            if child not in seen:
                seen.add(child)
                queue.append(child)


def _first_unenforced(root: Rule) -> Rule | None:
    return next((rule for rule in _walk(root) if rule.kind == "unenforced"), None)


def _find_causes(rules: list[Rule]) -> dict[Rule, Rule]:
    """For each rule that leaving out cannot save, an "unenforced" rule to blame."""
    causes = {}
    for rule in rules:
        if rule.kind in ("unenforced", "not") and (cause := _first_unenforced(rule)):
            causes[rule] = cause
    changed = True
    while changed:  # References may form cycles, so one pass is not enough.
        changed = False
        for rule in reversed(rules):
            children = _children(rule)
            blocked = [child for child in children if child in causes]
            has_choice = isinstance(rule.value, Union) and blocked != children
            if blocked and not has_choice and rule not in causes:
                causes[rule] = causes[blocked[0]]
                changed = True
    return causes


@memoized
def _relaxed(rule: Rule) -> Rule:
    """A rule that can be enforced, and that allows at least the values of `rule`."""
    if _first_unenforced(rule) is None:
        return rule
    value: object
    match rule.kind:
        case "allOf" | "anyOf":
            value = [_relaxed(part) for part in rule.value]
        case "$ref":
            value = _relaxed(rule.value)
        case "members" | "items":
            value = rule.value._replace(rule=_relaxed(rule.value.rule))
        case _:
            return Rule("allOf", [], rule.path)
    return Rule(rule.kind, value, rule.path)
