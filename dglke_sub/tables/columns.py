"""The assignment of roles to columns: by `columns`, by name, by values and by position."""

import re

from ..errors import InputError
from .header import MEASURE_NAME, NUMBER, contains_selectors, find_column, is_row_index
from .roles import (
    ENDPOINT_NAMES,
    TRIPLE,
    TYPE_ROLES,
    TYPICAL_VALUES,
    VALUE_OPTIONS,
    Roles,
    find_named_columns,
    is_index_name,
    match_column_names,
    normalize_column_name,
)

Positions = dict[str, int]
Sample = list[list[str]]
"""The first cells of each column."""


def _has_typical_values(values: list[str], role: str) -> bool:
    return any(values) and all(v.lower() in TYPICAL_VALUES.get(role, ()) for v in values if v)


def select_named_columns(header: list[str], sample: Sample, roles: Roles, advice: str) -> Positions:
    """Find the required roles that `header` names. `advice` says how to settle an ambiguity."""
    names, positions = list(map(normalize_column_name, header)), Positions()

    def is_marker(index: int) -> bool:
        role = {"label": "label", "type": "direction"}.get(names[index], "")
        return _has_typical_values(sample[index], role)

    def is_relation(index: int) -> bool:
        is_edge_id = (
            names[index].endswith("id") and len(set(sample[index])) == len(sample[index]) > 1
        )
        return any(sample[index]) and not is_edge_id and not is_marker(index)

    for role, groups in match_column_names(header, roles).items():
        plausible = ([i for i in group if role != "relation" or is_relation(i)] for group in groups)
        fallback = [i for i in groups[0] if names[i] != "label" and not is_marker(i)]
        indices = next(filter(None, plausible), fallback)
        if len({tuple(sample[i]) for i in indices}) > 1:
            candidates = " and ".join(repr(header[i]) for i in indices)
            raise InputError(f"the columns {candidates} could both be the {role}; {advice}")
        positions |= {role: indices[0]} if indices else {}
    if {"head", "tail"} <= positions.keys():
        head, tail = names[positions["head"]], names[positions["tail"]]
        others = [name for i, name in enumerate(header) if i not in positions.values()]
        is_pair = any(head.startswith(a) and tail.startswith(b) for a, b in ENDPOINT_NAMES)
        if not is_pair and {"head", "tail"} & match_column_names(others, roles).keys():
            raise InputError(f"several of {header} could be the head or the tail; {advice}")
    return positions


def select_optional_columns(
    header: list[str] | None, sample: Sample, roles: Roles, positions: Positions
) -> Positions:
    """Add the optional roles that the columns outside `positions` have."""
    positions, names = dict(positions), list(map(normalize_column_name, header or ()))
    if names and set(TYPE_ROLES) <= set(roles.optional) - positions.keys():
        # An endpoint's type column has its stem, also where `columns` swaps head and tail.
        endpoints = (names[positions[role]] for role in ("head", "tail") if role in positions)
        stems = tuple(re.sub(r"(node)?(id|name|entity|index)$", "", name) for name in endpoints)
        pairs = [stems] * (stems in ENDPOINT_NAMES or stems[::-1] in ENDPOINT_NAMES)
        for pair in [p for p in pairs + ENDPOINT_NAMES if all(s + "type" in names for s in p)][:1]:
            positions |= zip(TYPE_ROLES, (names.index(s + "type") for s in pair), strict=True)
    for role in (role for role in roles.optional if role not in (*TYPE_ROLES, *VALUE_OPTIONS)):
        typical = [i for i, values in enumerate(sample) if _has_typical_values(values, role)]
        named = [i for group in find_named_columns(names, role) for i in group]
        indices = named + typical * (role != "label" or not header)
        # A qualifier such as `NOT|enables` may be the relation as well.
        if indices := [i for i in indices if i not in positions.values() or role == "qualifier"]:
            positions[role] = max(indices, key=typical.__contains__)
    return positions


def resolve_selectors(
    header: list[str] | None, column_count: int, selectors: list[str]
) -> Positions:
    """Resolve `columns`: names, positions from 1, or the roles in the order of the columns."""
    order = ("head", "tail") if len(selectors) == 2 else (*TRIPLE, *TYPE_ROLES)[: len(selectors)]
    names = header if contains_selectors(header or [], selectors) else None
    indices = [i for s in selectors if (i := find_column(names, column_count, s)) is not None]
    if len(indices) == len(selectors):
        return dict(zip(order, indices, strict=True))
    named = match_column_names(selectors, Roles(order))
    if len(named) == len(selectors) <= column_count and (not header or len(named) == column_count):
        return {role: groups[0][0] for role, groups in named.items()}
    raise InputError(
        f"`columns={','.join(selectors)!r}` are neither names in {header or 'a header'} "
        f"nor positions from 1 to {column_count}"
    )


def select_columns(
    header: list[str] | None, sample: Sample, roles: Roles, selectors: list[str], values: Positions
) -> Positions:
    """Return the column index of each role. `values` has those of the roles in `VALUE_OPTIONS`."""
    if roles.select_all:
        return {str(index): index for index in range(len(sample))}
    # A blank column gets no other role.
    sample = [[""] if i in values.values() else cells for i, cells in enumerate(sample)]
    names = header and ["" if i in values.values() else name for i, name in enumerate(header)]
    if not selectors:
        positions = _infer_required_columns(names, sample, roles)
    else:
        positions = resolve_selectors(header, len(sample), selectors)
        for role in (role for role, index in values.items() if index in positions.values()):
            raise InputError(f"`{VALUE_OPTIONS[role]}` names one of `columns`")
    return select_optional_columns(names, sample, roles, positions) | values


def _infer_required_columns(header: list[str] | None, sample: Sample, roles: Roles) -> Positions:
    """Roles without a usual name take the unused columns in order, if their number fits."""
    advice = f"add a header that names the columns {', '.join(roles.required)}"
    if roles.required == TRIPLE:
        advice = "pass `columns='HEAD,RELATION,TAIL'` or, for one relation, `columns='HEAD,TAIL'`"
    positions = select_named_columns(header, sample, roles, advice) if header else {}
    missing = [role for role in roles.required if role not in positions]
    if header:
        assigned = select_optional_columns(header, sample, roles, positions)
        unused = [i for i, name in enumerate(header) if not is_index_name(name)]
        unused = [i for i in unused if not MEASURE_NAME.fullmatch(normalize_column_name(header[i]))]
        unused = [i for i in unused if i not in assigned.values()]
        if missing == ["relation"] and roles.free_text:
            unused = []
        elif (
            missing == ["relation"]
            and "qualifier" in assigned
            and all(sample[assigned["qualifier"]])
        ):
            unused = unused or [assigned["qualifier"]]
    else:  # networkx writes `{}` after an edge without attributes.
        unused = [i for i, values in enumerate(sample) if set(values) - {"", "{}"}]
        if roles.allow_empty and len(unused) < len(missing):
            unused = list(range(len(sample)))
        reserved = dict(zip(missing, unused, strict=False))
        assigned = select_optional_columns(None, sample, roles, reserved)
        unused = [i for i in unused if i in reserved.values() or i not in assigned.values()]
        first = sample[unused[0]] if unused else []
        may_omit = roles.free_text and bool(roles.omissible) and first[:1] in (["0"], ["1"])
        if len(unused) > len(missing) - may_omit and is_row_index(first):
            unused = unused[1:]
    if len(unused) == len(missing) - 1:
        omitted = next((role for role in roles.omissible if role in missing), None)
        missing = [role for role in missing if role != omitted]
    positions |= zip(missing, unused, strict=False)
    names = [header[i] for i in unused if header] or header
    if missing and len(unused) != len(missing):
        problem = f"cannot tell which of the columns {names} holds the {' or the '.join(missing)}"
        if not header:
            problem = f"{len(unused)} columns and no usual header in {[v[0] for v in sample]}"
            if roles.required == TRIPLE and len(unused) > len(missing):
                advice += "; `time_column` or `edge_weight` reads a further column"
    elif header and missing == ["relation"] and all(map(NUMBER.fullmatch, sample[unused[0]])):
        problem = f"cannot tell whether {names} holds the relation, or a year or weight"
    elif header and missing and positions.get("head", 0) > positions.get("tail", len(header)):
        problem = f"{header[positions['head']]!r} follows the tail, so it may not be the head"
    else:
        return positions
    raise InputError(f"{problem:.400}; {advice}")
