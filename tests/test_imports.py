"""The direction of imports in the package and in the tests."""

import ast
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]

# A module may import only from its own entry and from earlier ones.
IMPORT_ORDER = [
    "errors", "sides", "settings", "runtime", "storage", "tables", "graph", "datasets", "kernels",
    "sampling", "models", "scoring", "subsampling", "evaluation", "text", "reranking", "training",
    "presets", "runs", "pipeline", "alignment", "experiments", "cli", "__main__",
]  # fmt: skip


def find_imports(path):
    """Yield each imported module's absolute name, also within functions and `TYPE_CHECKING`."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            if module not in ("dglke_sub", "tests"):
                yield module
            else:
                yield from (f"{module}.{a.name}" for a in node.names if a.name != "__version__")


def get_order_index(module):
    """The root package exports every entry lazily, so only `cli` may import it as a whole."""
    entry = module.partition(".")[0]
    return IMPORT_ORDER.index(entry if entry in IMPORT_ORDER else "cli")


def test_packages_import_only_earlier_packages():
    violations = set()
    for path in (ROOT / "dglke_sub").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT / "dglke_sub").with_suffix("").parts)
        if module == "__init__":
            continue
        assert module.partition(".")[0] in IMPORT_ORDER
        for name in find_imports(path):
            root, _, imported = name.partition(".")
            if root == "dglke_sub" and get_order_index(imported) > get_order_index(module):
                violations.add((module, imported))
    assert violations == set()


def test_tests_import_neither_test_modules_nor_conftest():
    violations = [
        (path.name, name)
        for path in (ROOT / "tests").rglob("*.py")
        for name in find_imports(path)
        if any(part == "conftest" or part.startswith("test_") for part in name.split("."))
    ]
    assert violations == []
