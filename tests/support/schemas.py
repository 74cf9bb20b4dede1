"""Random JSON schemas and values, built from so few parts that they often match."""

NAMES = ["a", "b", "ab", "é"]
SCALARS = [None, True, False, 0, 1, -3, 6, 12, 2.5, -0.25, "", "a", "ab", "1", "é\n"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = [
    "^a",
    "b$",
    r"\d",
    r"^\w+$",
    r"^[^\s]{1,3}$",
    "^(a|é)*$",
    r"^\D\W?$",
    "^.?$",
]
BOUNDS = [-3, 0, 1, 10, 0.1, 2.5, -1e-7, 1e22, 2**53 + 1]
UNENFORCEABLE = [
    {"pattern": "^(?!a)"},
    {"not": {"uniqueItems": True}},
    {"properties": {"a": {"multipleOf": 0.1}}},
    {"patternProperties": {"^(?!a)": {}}, "additionalProperties": False},
]


def random_value(rng, depth=2):
    kind = rng.random() if depth else 1
    if kind < 0.2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind < 0.45:
        return {
            name: random_value(rng, depth - 1) for name in NAMES if rng.random() < 0.3
        }
    return rng.choice(SCALARS)


def random_schema(rng, depth=3, logic=True):
    """Without `logic`, it has no keyword that needs a negation."""
    if rng.random() < 0.05:
        return rng.random() < 0.7

    def inner():
        return random_schema(rng, depth - 1, logic)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def with_hard_branch():
        """Sometimes one more, which a constraint must leave out."""
        hard = rng.choice(UNENFORCEABLE) | {"allOf": [inner()]}
        return several() + [hard] * (rng.random() < 0.3)

    def names():
        return rng.sample(NAMES, rng.randint(1, 2))

    makers = {
        "enum": lambda: [random_value(rng) for _ in range(4)],
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([2, 3, 0.5, 0.25]),
        "required": names,
    }
    for side in ("min", "max"):
        for quantity in ("Length", "Items", "Properties"):
            makers[side + quantity] = lambda: rng.randrange(4)
        for name in (f"{side}imum", f"exclusive{side.title()}imum"):
            makers[name] = lambda: rng.choice(BOUNDS)
    nested = {
        "properties": lambda: {name: inner() for name in names()},
        "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
        "additionalProperties": inner,
        "propertyNames": inner,
        "items": inner,
        "prefixItems": several,
        "anyOf": several,
        "allOf": several,
    }
    if logic:
        nested |= {"not": inner, "if": inner, "then": inner}
        nested |= {"anyOf": with_hard_branch, "oneOf": with_hard_branch}
        nested |= {"else": inner, "dependentRequired": lambda: {"a": names()}}
    chosen = rng.sample(sorted(makers), rng.randrange(4))
    chosen += rng.sample(sorted(nested), rng.randrange(4) if depth else 0)
    schema = {keyword: (makers | nested)[keyword]() for keyword in chosen}
    if rng.random() < 0.6:
        schema["type"] = rng.sample(TYPES, rng.randint(1, 2))
    return schema
