"""Status output that cannot interrupt the work which it reports on."""

import os
import sys
from contextlib import suppress
from typing import IO, Any


def discard_output(stream: IO[str]) -> None:
    """Redirect a failed stream to the null device, so that Python's flush at exit succeeds."""
    with suppress(OSError), open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())


class _StatusStream:
    """The current `sys.stderr`, without the errors of a closed pipe or terminal or a full disk."""

    def write(self, text: str) -> int:
        if sys.stderr is not None:
            try:
                sys.stderr.write(text)
                sys.stderr.flush()
            except BrokenPipeError:
                discard_output(sys.stderr)
            except OSError:
                pass  # A full disk may accept later lines.
        return len(text)

    def flush(self) -> None:
        """`write` has flushed."""

    def isatty(self) -> bool:
        return sys.stderr is not None and sys.stderr.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


STDERR: Any = _StatusStream()
