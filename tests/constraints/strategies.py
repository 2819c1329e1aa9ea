"""Schemas and values over a small world, so that they often meet."""

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "ab", "é\n"])
SCALARS = st.sampled_from([None, True, False, 0, 1, 2, -3, 12, 0.5, 2.5, "", "a", "b", "ab", "ba1", 'q"é'])
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3), max_leaves=5
)
TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
PATTERNS = st.sampled_from(["^a", "b$", "a|1", "^[ab]{2}$", "^(?!a)", r"^(?=.*\d).{3,}$", "(?<=a)b"])
COUNTS = st.integers(0, 3)
NUMBERS = st.sampled_from([-3, 0, 0.5, 1, 2, 100])


def keyword(name, values):
    return values.map(lambda value: {name: value})


def merged(parts, most=3):
    return st.lists(parts, min_size=1, max_size=most).map(
        lambda each: {k: v for d in each for k, v in d.items()}
    )


PLAIN = st.one_of(
    keyword("type", TYPES | st.lists(TYPES, min_size=1, max_size=3, unique=True)),
    keyword("const", VALUES),
    keyword("enum", st.lists(VALUES, min_size=1, max_size=4)),
    keyword("pattern", PATTERNS),
    keyword("multipleOf", st.sampled_from([0.5, 2, 3])),
    keyword("required", st.lists(KEYS, max_size=2, unique=True)),
    keyword("uniqueItems", st.just(True)),
    keyword("dependentRequired", st.dictionaries(KEYS, st.lists(KEYS, max_size=2, unique=True), max_size=2)),
    st.dictionaries(st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]), NUMBERS),
    st.dictionaries(
        st.sampled_from(
            [side + noun for side in ("min", "max") for noun in ("Length", "Items", "Properties", "Contains")]
        ),
        COUNTS,
        max_size=2,
    ),
)
SINGLE = [
    "items",
    "contains",
    "additionalProperties",
    "propertyNames",
    "not",
    "unevaluatedItems",
    "unevaluatedProperties",
]


def around(inner):
    nested = inner | st.just({"$ref": "#"})
    applied = st.one_of(
        st.dictionaries(st.sampled_from(SINGLE), inner, min_size=1, max_size=2),
        st.dictionaries(
            st.sampled_from(["allOf", "anyOf", "oneOf", "prefixItems"]),
            st.lists(inner, min_size=1, max_size=3),
            min_size=1,
            max_size=1,
        ),
        keyword("properties", st.dictionaries(KEYS, nested, max_size=3)),
        keyword("patternProperties", st.dictionaries(PATTERNS, inner, max_size=2)),
        keyword("dependentSchemas", st.dictionaries(KEYS, inner, max_size=1)),
        st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
    )
    return st.tuples(
        merged(applied, 2), merged(PLAIN), st.sampled_from([{}, {"type": "object"}, {"type": "array"}])
    ).map(lambda parts: {**parts[1], **parts[0], **parts[2]})


SCHEMAS = st.recursive(st.booleans() | merged(PLAIN), around, max_leaves=6)
