"""N-Triples, N-Quads and Turtle."""

import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .batches import Batch
from .roles import TRIPLE, ReadOptions
from .streams import get_format_suffix, read_blocks

log = logging.getLogger(__name__)

_GENERATED_LABEL = re.compile(r"[0-9a-f]{24,32}")
_BASE_IRI = "relative:///document/"
"""Relative IRIs resolve against this, so that names do not depend on the file's location."""


class _BlockStream(io.RawIOBase):
    """The blocks of `read_blocks` as the binary stream that the parser reads."""

    def __init__(self, blocks: Iterator[tuple[int, str]]) -> None:
        self.blocks, self.buffer = blocks, io.BytesIO()

    def read(self, size: int = -1) -> bytes:
        if not (data := self.buffer.read(size)):
            self.buffer = io.BytesIO(next(self.blocks, (0, ""))[1].encode())
        return data or self.buffer.read(size)


def read_rdf(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """IRIs become names without their angle brackets. Triples with a literal are skipped."""
    try:
        import pyoxigraph as rdf
    except ImportError as error:
        raise InputError(f"{path} needs the rdf extra: pip install pyoxigraph") from error
    syntax = rdf.RdfFormat.from_extension(get_format_suffix(path)[1:])
    is_turtle, anonymous = syntax == rdf.RdfFormat.TURTLE, dict[str, str]()

    def format_term(term: Any) -> str:
        if isinstance(term, rdf.NamedNode):
            if "<" in (iri := term.value):  # Lenient parsing accepts spaces, but also this.
                raise InputError(f"{path}: the IRI <{iri[:80]} lacks its closing bracket")
            return iri.removeprefix(_BASE_IRI) or "."
        if is_turtle and isinstance(term, rdf.BlankNode) and _GENERATED_LABEL.fullmatch(term.value):
            # The parser labels `[]` at random, but a file must give the same graph each time.
            return anonymous.setdefault(term.value, f"_:{path.name.split('.')[0]}-{len(anonymous)}")
        return str(term)

    stream: Any = _BlockStream(read_blocks(path, options))
    literal_count, row_count, graph_names = 0, 0, set()
    try:
        quads = rdf.parse(stream, syntax, base_iri=_BASE_IRI, lenient=True)
        while chunk := list(islice(quads, 100_000)):
            links = [quad for quad in chunk if not isinstance(quad.object, rdf.Literal)]
            literal_count += len(chunk) - len(links)
            graph_names |= {quad.graph_name for quad in links}
            columns = [
                pa.array([format_term(getattr(quad, part)) for quad in links], pa.string())
                for part in ("subject", "predicate", "object")
            ]
            yield Batch(
                list(TRIPLE), columns, np.arange(len(links)) + row_count + 1, str(path), "triple"
            )
            row_count += len(links)
    except (SyntaxError, MemoryError) as error:
        raise InputError(f"{path}: {getattr(error, 'msg', error)}") from error
    if literal_count:
        log.warning("%s: skipped %s triples whose object is a literal.", path, f"{literal_count:,}")
    if len(graph_names) > 1:
        log.warning("%s: merged the triples of %d named graphs.", path, len(graph_names))
