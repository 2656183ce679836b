"""What a caller expects of a table, and the column names that are usual for each role."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import InputError

TRIPLE = ("head", "relation", "tail")
TYPE_ROLES = ("head_type", "tail_type")
VALUE_OPTIONS = {"weight": "edge_weight", "time": "time_column"}
"""The roles that are read only if an option names their column."""
Columns = Sequence[str | int] | str | None

SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "dev"),
    "test": ("test", "testing"),
}
TRUE_VALUES = ("1", "+1", "1.0", "true", "t", "yes", "y", "positive", "pos")
FALSE_VALUES = ("0", "-1", "0.0", "-1.0", "false", "f", "no", "n", "negative", "neg")
TYPICAL_VALUES = {
    "label": {*TRUE_VALUES, *FALSE_VALUES},
    "split": {name for names in SPLIT_NAMES.values() for name in names},
    "direction": {"directed", "undirected", "mutual"},
}

# In order of preference: a `source` beside a `subject` is where the fact came from.
ENDPOINT_NAMES = [
    ("head", "tail"), ("subject", "object"), ("subj", "obj"), ("node1", "node2"),
    ("entity1", "entity2"), ("src", "dst"), ("h", "t"), ("s", "o"), ("source", "target"),
    ("source", "destination"), ("from", "to"), ("start", "end"), ("x", "y"),
    ("subjekt", "objekt"), ("sujet", "objet"), ("sujeto", "objeto"),
]  # fmt: skip
ENDPOINT_SUFFIXES = ("", "id", "name", "entity", "node", "nodeid", "index")
_RELATION_NAMES = (
    "relation predicate relationship",
    "relationtype relationshiptype edgetype etype reltype edgelabel metaedge rel pred r p",
    "label type",
    "interaction kind property prädikat prédicat predicado",
)
_RANKED_NAMES = {
    "head": " ".join(h + s for h, _ in ENDPOINT_NAMES for s in ENDPOINT_SUFFIXES if h + s != "x"),
    "tail": " ".join(t + s for _, t in ENDPOINT_NAMES for s in ENDPOINT_SUFFIXES if t + s != "y"),
    "head_type": " ".join(head + "type" for head, _ in ENDPOINT_NAMES),
    "tail_type": " ".join(tail + "type" for _, tail in ENDPOINT_NAMES),
    "label": "label labels truth istrue ispositive positive exists y class",
    "negated": "negated isnegated negation negative isnegative isfalse",
    "qualifier": "qualifier",
    "split": "split set subset partition",
    **{f"{s}_mask": " ".join(f"{n}mask is{n}" for n in names) for s, names in SPLIT_NAMES.items()},
    "name": "entity node id name",
    "type": "type nodetype entitytype ntype kind category class label",
    "text": "text description definition label",
    "sentence": "sentence sentences text evidence context",
    "id": "id index",
}
COLUMN_NAMES = {
    "relation": [[n + s for n in g.split()] for g in _RELATION_NAMES for s in ("", "name", "id")],
    **{role: [[name] for name in names.split()] for role, names in _RANKED_NAMES.items()},
}
"""For each role, groups of normalized column names. An earlier group wins over a later one."""


@dataclass(frozen=True)
class Roles:
    """The columns that `read_table` looks for.

    Attributes:
        required: The roles in the order that they have in a table without a header.
        omissible: Required roles of which one may lack a column; the first is omitted first.
        optional: Roles that are read if a column has a usual name, or typical values, for them.
        aliases: Further normalized column names, each mapped to a usual one.
        allow_empty: Whether cells of required roles may be empty.
        free_text: Whether cells hold prose, with line breaks and unquoted delimiters.
        known_names: Names that are data, even if they resemble a header, a comment or quoting.
        select_all: Whether to return every column, with its index as its role.
    """

    required: tuple[str, ...]
    omissible: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    allow_empty: bool = False
    free_text: bool = False
    known_names: Collection[str] = ()
    select_all: bool = False


@dataclass(frozen=True)
class ReadOptions:
    """The user's overrides of what is detected. Messages put `prefix` before their names."""

    columns: Columns = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool | None = None
    edge_weight: str | int | None = None
    prefix: str = ""
    time_column: str | int | None = None

    def get_value_selectors(self) -> dict[str, str | int]:
        """Return the name or position that is given for each role of `VALUE_OPTIONS`."""
        selectors = {role: getattr(self, option) for role, option in VALUE_OPTIONS.items()}
        return {role: selector for role, selector in selectors.items() if selector is not None}


def normalize_column_name(name: str) -> str:
    """Drop case, punctuation and Neo4j's syntax: `id:START_ID(Drug)`, `n:int` or `type(r)`."""
    name = re.sub(r"^.*:(start_id|end_id|type)\b.*|:(boolean|int|float)$", r"\1", name.casefold())
    return re.sub(r"[\W_]+", "", re.sub(r"^type\(\w+\)$", "relationship", name))


def match_column_names(header: list[str], roles: Roles) -> dict[str, list[list[int]]]:
    """For each required role that `header` names, the groups of its columns by preference."""
    names = [roles.aliases.get(name, name) for name in map(normalize_column_name, header)]
    return {role: groups for role in roles.required if (groups := find_named_columns(names, role))}


def find_named_columns(names: list[str], role: str) -> list[list[int]]:
    present = set(names)
    groups = (group for group in COLUMN_NAMES.get(role, ()) if not present.isdisjoint(group))
    return [[i for i, name in enumerate(names) if name in group] for group in groups]


def is_index_name(name: str) -> bool:
    pattern = r"|(edge)?id|idx|index|no|nr|row|unnamed\d*|indexlevel\d*"
    return bool(re.fullmatch(pattern, normalize_column_name(str(name))))


def parse_columns(columns: Columns) -> list[str]:
    """Return `columns` as names or positions. DGL-KE's orders, such as `htr`, become positions."""
    if not isinstance(columns, str):
        selectors = [str(selector) for selector in columns or ()]
    elif re.fullmatch(r"((raw_)?udd_)?(hrt|htr|rht|rth|thr|trh)", columns.lower()):
        selectors = [str(columns.lower()[-3:].index(letter) + 1) for letter in "hrt"]
    else:
        selectors = [selector.strip() for selector in columns.split(",")]
    if len(selectors) not in (0, 2, 3, 5) or len(set(selectors)) < len(selectors):
        raise InputError(
            "`columns` takes different columns: HEAD,TAIL or HEAD,RELATION,TAIL or "
            f"HEAD,RELATION,TAIL,HEAD_TYPE,TAIL_TYPE; got {columns!r}"
        )
    return selectors
