"""What a schema's errors and warnings say."""

from keras_samplers import _limits
from keras_samplers.constraints.schema.rules import Rule


class Report:
    """Collects, while a schema is read, what a message may have to name.

    Attributes:
        ignored: A warning for each keyword that is not enforced.
        cause: Why the last schema to allow no value did so.
    """

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self.ignored: dict[str, None] = {}
        self.cause = "its keywords contradict each other"
        self._costs: dict[str, int] = {}

    def cannot_enforce(self, keyword: str, path: str, why: str = "") -> None:
        message = f"`{keyword}` at {path} cannot be enforced{why and f', since {why}'}"
        if self._strict:
            raise ValueError(f"{message}. Remove it, or pass `strict=False`.")
        self.ignored[f"{message}, and is ignored."] = None

    def note_cost(self, rule: Rule, factor: int) -> None:
        """Says that `rule` multiplies the states of its part by about `factor`."""
        keyword = "$ref" if rule.kind == "recursion" else rule.kind
        self._costs[f"`{keyword}` at {rule.path}"] = factor

    def advice(self) -> str:
        """How to make the automaton smaller."""
        costly = sorted(self._costs, key=lambda x: -self._costs[x])[:3]
        first = f"Loosen {', or '.join(costly)}; or lower" if costly else "Lower"
        return f"{first} `max_depth`, or pass `additional_properties=False`."

    def too_large(self) -> ValueError:
        return ValueError(
            f"The schema is too large for {_limits.CONSTRAINT_STATES:,} "
            f"states. {self.advice()}"
        )

    def unsatisfiable(self) -> ValueError:
        return ValueError(f"Nothing satisfies the schema: {self.cause}.")
