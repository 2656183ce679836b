"""Makes `import dgl` work beside a current torch. It imports neither, so it costs no time."""

import os
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_GRAPHBOLT = "dgl.graphbolt"


class _OptionalLoader(SourceFileLoader):
    """Leaves the module empty if it fails to load."""

    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except (ImportError, OSError):
            for name in [name for name in vars(module) if not name.startswith("__")]:
                delattr(module, name)


class _GraphBoltFinder(MetaPathFinder):
    """DGL 2.1 always imports GraphBolt, which loads only beside torch 2.2.1 or older."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname == _GRAPHBOLT else None
        if spec and spec.origin:
            spec.loader = _OptionalLoader(fullname, spec.origin)
        return spec


def configure_dgl_import() -> None:
    # Without this variable, DGL writes its choice of back end to the home directory.
    os.environ.setdefault("DGLBACKEND", "pytorch")
    sys.meta_path.insert(0, _GraphBoltFinder())
