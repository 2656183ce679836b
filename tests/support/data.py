"""Small graphs and settings, and helpers for their files."""

MODEL_NAMES = ["TransE", "RotatE", "HAKE", "ComplEx", "DistMult"]
SMALL_TRAIN_SETTINGS = {"dim": 8, "steps": 20, "batch_size": 64, "negatives": 16, "progress": False}
SMALL_TRAIN_SETTINGS |= {"rerank": False}
SMALL_TRAIN_FLAGS = ["--dim", "8", "--steps", "20", "--batch-size", "64", "--negatives", "16"]
SMALL_TRAIN_FLAGS += ["--no-rerank"]

TYPED_TRIPLES = [
    ("Drug::aspirin", "treats", "Disease::headache"),
    ("Drug::aspirin", "treats", "Disease::fever"),
    ("Drug::ibuprofen", "treats", "Disease::fever"),
    ("Drug::insulin", "treats", "Disease::diabetes"),
    ("Drug::aspirin", "interacts", "Drug::ibuprofen"),
    ("Drug::aspirin", "interacts", "Gene::PTGS1"),
    ("Drug::insulin", "interacts", "Gene::INSR"),
    ("Gene::INSR", "causes", "Disease::diabetes"),
]


def write_rows(path, rows, delimiter="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_directory_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
