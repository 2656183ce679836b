"""Predictions with their explanations, and lists of them as tables."""

from pathlib import Path
from typing import Any, NamedTuple, TypeVar

_REQUIRED_COLUMNS = ("rank", "head", "relation", "tail", "score")
_OPTIONAL_COLUMNS = ("query", "head_name", "tail_name", "probability", "untrained", "explanations")


class Explanation(NamedTuple):
    """A path of the graph from a prediction's head to its tail."""

    edges: tuple[tuple[str, str, str], ...]
    """(head, relation, tail) of each edge as the graph has it, so some may point backwards."""
    precision: float
    """How often a path with these relations and directions led to a hidden answer."""
    text: str
    """The path on one line, with display names."""

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"edges": list(map(list, self.edges))}

    def __str__(self) -> str:
        percentage = float(f"{100 * self.precision:.2g}")
        return f"{self.text} (holds {percentage:g}%)"


class _ScoredTriple(NamedTuple):
    head: str
    relation: str
    tail: str
    score: float


class Prediction(_ScoredTriple):
    """A named tuple of head, relation, tail and score, with further attributes."""

    probability: float | None = None
    """With a second stage, the chance that the answer is among the query's held-out answers.
    For a relation's best pairs, an estimate that does not assume that any answer is missing."""
    untrained: tuple[str, ...] = ()
    """The names in this triple that have no training triple. With any, the score is arbitrary."""
    head_name: str | None = None
    """If the run has display names, that of the head, or else its id."""
    tail_name: str | None = None
    explanations: tuple[Explanation, ...] | None = None
    """With `explain`, the paths that support it most; empty if none does."""

    def to_dict(self) -> dict[str, Any]:
        """The four fields, and the attributes that are set."""
        values = self._asdict() | vars(self)
        if self.untrained:
            values["untrained"] = list(self.untrained)
        if self.explanations is not None:
            values["explanations"] = [explanation.to_dict() for explanation in self.explanations]
        return values

    def __repr__(self) -> str:
        return f"Prediction({', '.join(f'{name}={v!r}' for name, v in self.to_dict().items())})"


def tabulate_predictions(rows: list[Prediction]) -> dict[str, list[Any]]:
    """Return the columns that any of `rows` has a value for."""
    columns = {}
    for name in ("head", "head_name", "relation", "tail", "tail_name", "score", "probability"):
        if name in _REQUIRED_COLUMNS or (rows and getattr(rows[0], name) is not None):
            columns[name] = [getattr(row, name) for row in rows]
    if any(row.untrained for row in rows):
        columns["untrained"] = [", ".join(row.untrained) for row in rows]
    if rows and rows[0].explanations is not None:
        columns["explanations"] = [" | ".join(map(str, r.explanations or ())) for r in rows]
    return columns


def check_predictions_path(path: str | Path) -> None:
    """Raise the `InputError` that `PredictionList.save` would raise for `path`."""
    from ..tables.writer import check_output_path

    check_output_path(path, _REQUIRED_COLUMNS, _OPTIONAL_COLUMNS)


_Item = TypeVar("_Item", Prediction, list[Prediction])


class PredictionList(list[_Item]):
    """A list of predictions, or of one such list for each query, that converts to a table."""

    def _build_columns(self) -> dict[str, list[Any]]:
        items: list[Any] = self
        is_nested = bool(items) and isinstance(items[0], list)
        groups = items if is_nested else [items]
        queries = [number for number, group in enumerate(groups, 1) for _ in group]
        columns = {"query": queries} if is_nested else {}
        columns["rank"] = [rank for group in groups for rank in range(1, len(group) + 1)]
        return columns | tabulate_predictions([row for group in groups for row in group])

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each prediction. `query` and `rank` count from 1."""
        from ..tables.writer import create_dataframe

        return create_dataframe(self._build_columns())

    def save(self, path: str | Path) -> None:
        """Write the table as .csv, .tsv or .parquet. Only earlier predictions are replaced."""
        from ..tables.writer import write_table

        write_table(path, self._build_columns(), _OPTIONAL_COLUMNS)
