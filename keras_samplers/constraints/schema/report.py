"""Builds the errors and warnings about a schema."""

from keras_samplers.arguments import size_limits
from keras_samplers.constraints.schema.rules import Rule

# The cost of a rule that has exceeded a limit by itself, so that it is named first.
HIGHEST_COST = 2**30


class Report:
    """Collects the facts that messages need, while a schema is being compiled.

    Args:
        strict: Whether a keyword that cannot be enforced is an error.

    Attributes:
        warnings: A message for each keyword that is ignored and each branch that is
            left out, as the keys of an ordered set.
        has_left_out: Whether any branch is left out.
        cause: Why the most recent part of the schema allows no value, if it does not.
    """

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self.warnings: dict[str, None] = {}
        self.has_left_out = False
        self.cause = "its keywords contradict each other"
        self._costs: dict[str, int] = {}

    def cannot_enforce(self, keyword: str, path: str, reason: str = "") -> None:
        """Raises a `ValueError` if the report is strict, and else records a warning."""
        message = _cannot_enforce(keyword, path, reason)
        if self._strict:
            raise ValueError(f"{message}. Remove it, or pass `strict=False`.")
        self.warnings[f"{message}, and is ignored."] = None

    def leave_out(self, branch_path: str, keyword: str, path: str, reason: str) -> None:
        """Records a warning that a branch is left out, for the keyword at `path`."""
        cause = _cannot_enforce(keyword, path, reason)
        self.warnings[f"{cause}, so the branch {branch_path} is left out."] = None
        self.has_left_out = True

    def note_cost(self, rule: Rule, factor: int) -> None:
        """Records that `rule` multiplies the states of its part by about `factor`."""
        keyword = "$ref" if rule.kind == "recursion" else rule.kind
        self._costs[f"`{keyword}` at {rule.path}"] = factor

    def size_advice(self) -> str:
        """Says how to make the automaton smaller, naming the costliest keywords."""
        costliest = sorted(self._costs, key=lambda keyword: -self._costs[keyword])[:3]
        start = f"Loosen {', or '.join(costliest)}; or lower" if costliest else "Lower"
        return f"{start} `max_depth`, or pass `additional_properties=False`."

    def too_large(self) -> ValueError:
        """The error for a schema whose automaton exceeds a limit."""
        return ValueError(
            f"The schema is too large for {size_limits.CONSTRAINT_STATES:,} "
            f"states. {self.size_advice()}"
        )

    def unsatisfiable(self) -> ValueError:
        """The error for a schema that allows no value."""
        return ValueError(f"Nothing satisfies the schema: {self.cause}.")


def _cannot_enforce(keyword: str, path: str, reason: str) -> str:
    message = f"`{keyword}` at {path} cannot be enforced"
    return f"{message}, since {reason}" if reason else message
