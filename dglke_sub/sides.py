"""The two questions that a triple (head, relation, tail) answers."""

TAIL = 0
"""The side that asks (head, relation, ?). The head is its anchor and the tail its answer."""

HEAD = 1
"""The side that asks (?, relation, tail)."""

SIDES = (TAIL, HEAD)
SIDE_NAMES = ("tail", "head")

# Columns of a (head, relation, tail) row, by side.
ANCHOR_COLUMN = (0, 2)
ANSWER_COLUMN = (2, 0)
