"""Results as text for a terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

_MAX_TABLE_ROWS = 50
_ONE_DECIMAL_COLUMNS = ("mr", "tails_per_head", "heads_per_tail")
_METRIC_COLUMNS = ("mrr", "mr", "hits@1", "hits@3", "hits@10", "queries")


def _format_cell(value: Any, column: str) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if column in _ONE_DECIMAL_COLUMNS else f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    # Escapes control characters, which a terminal would interpret.
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Align text to the left and numbers to the right.

    `rich.table.Table` would wrap long names and render each cell, of which `predict` has millions.
    """
    columns = []
    for name, *values in zip(header, *rows, strict=True):
        cells = [name, *(_format_cell(value, name) for value in values)]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        pad = str.ljust if not values or isinstance(values[0], str) else str.rjust
        width = max(widths)
        columns.append([pad(c, len(c) + width - w) for c, w in zip(cells, widths, strict=True)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def format_largest_rows(
    title: str, rows: Mapping[str, Mapping[str, Any]], columns: Sequence[str], size_column: str
) -> str:
    names, footer = list(rows), ""
    if len(names) > _MAX_TABLE_ROWS:
        names = sorted(names, key=lambda name: -rows[name][size_column])[:_MAX_TABLE_ROWS]
        footer = f"\n... and {len(rows) - len(names):,} smaller ones; --json lists all"
    records = ([name, *(rows[name][column] for column in columns)] for name in names)
    return format_table([title, *columns], records) + footer


def format_metrics(title: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    return format_largest_rows(title, rows, _METRIC_COLUMNS, "queries")


def format_predictions(rows: Sequence[Any]) -> str:
    if not rows:
        return (
            "Nothing to predict: no triple fits the query, or every one that does is known "
            "(--include-known lists those)."
        )
    from ..evaluation.prediction_results import tabulate_predictions

    columns = tabulate_predictions(list(rows))
    columns.pop("explanations", None)
    header, *lines = format_table(list(columns), zip(*columns.values(), strict=True)).split("\n")
    for index, row in enumerate(rows):
        if row.explanations is not None:
            for explanation in row.explanations or ["no path supports it"]:
                lines[index] += "\n    " + _format_cell(str(explanation), "")
    return "\n".join([header, *lines])


def tabulate_rows(header: tuple[str, ...], rows: list[Any]) -> tuple[Any, str]:
    """Return `rows` as JSON records and as text."""
    records = [dict(zip(header, row, strict=True)) for row in rows]
    return records, format_table(header, rows)
