"""A file's text, decompressed and decoded block by block within the limits on its size."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TextIO

import pyarrow as pa

from ..errors import InputError
from .batches import create_line_error
from .roles import ReadOptions

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
MAX_COLUMNS = 10_000
MAX_LINE_CHARACTERS = 10_000_000
MAX_EXPANSION_RATIO = 500
MIN_EXPANSION_LIMIT = 50_000_000
BLOCK_CHARACTERS = 1 << 23


def get_format_suffix(path: Path) -> str:
    """Return ".tsv" for `graph.TSV.gz`."""
    return Path(path.stem if path.suffix.lower() in COMPRESSIONS else path.name).suffix.lower()


def check_expansion(path: Path, byte_count: int) -> None:
    limit = max(MIN_EXPANSION_LIMIT, MAX_EXPANSION_RATIO * path.stat().st_size)
    if byte_count > limit and path.is_file():
        raise InputError(
            f"{path} expands beyond the limit of {MAX_EXPANSION_RATIO} times its size; "
            "if that is intended, save it as uncompressed text"
        )


def open_bytes(path: Path) -> BinaryIO:
    """Open `path`, decompressed. A file that expands unusually far is checked before parsing."""
    if compression := COMPRESSIONS.get(path.suffix.lower()):
        byte_count = 0
        with path.open("rb") as file, suppress(OSError):  # The caller reports a damaged stream.
            stream = pa.input_stream(file, compression)
            while byte_count >= 50 * file.tell() and (block := stream.read(1 << 23)):
                check_expansion(path, byte_count := byte_count + len(block))
    return pa.input_stream(path.open("rb"), compression)


def read_blocks(path: Path, options: ReadOptions) -> Iterator[tuple[int, str]]:
    """Yield whole lines that end in \\n, without byte-order marks, after the first one's number."""
    line, character_count = 1, 0
    advice = f"pass `{options.prefix}encoding`, such as cp1252 or utf-16"
    not_text = f"this is not {options.encoding} text; {advice}"
    with open_bytes(path) as binary:
        try:
            stream = io.TextIOWrapper(binary, options.encoding, errors="surrogateescape")
            while text := stream.read(BLOCK_CHARACTERS):
                text += _read_record_end(stream, text)
                check_expansion(path, character_count := character_count + len(text))
                if not text.isascii():
                    text.encode()  # Raises at the first byte that was not decoded.
                problem = f"found a NUL byte: the file is damaged, or {not_text}"
                if (index := text.find("\0")) < 0 and (index := _find_long_line(text)) >= 0:
                    problem = f"beyond the limit of {MAX_LINE_CHARACTERS:,} characters"
                if index >= 0:
                    raise create_line_error(path, line + text.count("\n", 0, index), problem)
                text = text.replace("\ufeff", "") + ("" if text.endswith("\n") else "\n")
                yield line, text
                line += text.count("\n")
        except LookupError as error:
            raise InputError(f"unknown encoding {options.encoding!r}") from error
        except UnicodeError as error:
            line += text.count("\n", 0, error.start) if isinstance(error, UnicodeEncodeError) else 0
            raise create_line_error(path, line, not_text) from error
        except OSError as error:
            format_name = COMPRESSIONS.get(path.suffix.lower(), "text")
            raise InputError(f"{path} is not a complete {format_name} file: {error}") from error


def _read_record_end(stream: TextIO, text: str) -> str:
    """Read to the end of the line, and for at most 1,000 more lines to a quoted cell's end."""
    end = stream.readline(MAX_LINE_CHARACTERS + 1)
    quote_count = text.count('"') if '"' in text else 0
    for _ in range(1000):
        if (quote_count + end.count('"')) % 2 == 0 or len(end) > MAX_LINE_CHARACTERS:
            break
        end += stream.readline(MAX_LINE_CHARACTERS + 1)
    return end


def _find_long_line(text: str) -> int:
    """Return the index of the first line above MAX_LINE_CHARACTERS, or -1."""
    start = 0
    while len(text) - start > MAX_LINE_CHARACTERS:
        if (end := text.rfind("\n", start, start + MAX_LINE_CHARACTERS + 1)) < 0:
            return start
        start = end + 1
    return -1
