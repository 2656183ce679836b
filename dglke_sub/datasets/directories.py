"""Which file of a directory holds which split or id map."""

import logging
import re
from pathlib import Path

from ..errors import InputError
from ..tables.roles import SPLIT_NAMES
from ..tables.sources import find_part_files

log = logging.getLogger(__name__)

_COMPRESSION = r"(?:\.(?:gz|bz2|zst))?"
_FORMAT = r"(?:\.(?:txt|tsv|csv|tab|sif|del|jsonl|ndjson|parquet|pq|nt|nq|ttl))?" + _COMPRESSION
_ID_MAP_NAMES = {
    "entities": (r"entities\.dict", r"entity_ids\.del", r"entity2id\.txt", r"entities\.tsv"),
    "relations": (r"relations\.dict", r"relation_ids\.del", r"relation2id\.txt", r"relations\.tsv"),
}


def find_split_files(directory: Path) -> dict[str, Path]:
    """Find `train.txt` and its siblings, or OpenKE's `train2id.txt`, or `graph_train.tsv`.

    All splits share the training file's prefix and suffix.
    """
    paths = [p for p in sorted(directory.iterdir()) if p.is_file() or find_part_files(p)]

    def match_files(split: str, prefix: str, suffix: str) -> list[re.Match[str]]:
        pattern = f"({prefix})(?:{'|'.join(SPLIT_NAMES[split])})({suffix}){_FORMAT}"
        return [m for path in paths if (m := re.fullmatch(pattern, path.name, re.IGNORECASE))]

    affixes = [("", ""), ("", "2id"), (r"(?:[^.].*[-_.])?", r"(?:[-_][^.]*)?")]
    if not (train := next(filter(None, (match_files("train", *a) for a in affixes)), None)):
        if find_part_files(directory):
            return {"train": directory}
        raise InputError(f"{directory} has no training file, such as train.txt or train.csv")
    files, (prefix, suffix) = {}, train[0].groups()
    for split, names in SPLIT_NAMES.items():
        matches = (
            train if split == "train" else match_files(split, *map(re.escape, (prefix, suffix)))
        )
        # LibKGE writes `.del` files of ids beside the `.txt` files that it made them from.
        matches = [m for m in matches if not m[0].endswith(".del")] or matches
        if len(matches) > 1:
            advice = "concatenate them if they are parts of one split, or else keep one"
            raise InputError(f"{directory} has both {matches[0][0]} and {matches[1][0]}; {advice}")
        if matches:
            files[split] = directory / matches[0][0]
        elif similar := [p.name for p in paths if re.search("|".join(names), p.name.lower())]:
            message = "%s is not read; the %s split needs a name such as %s.txt."
            log.warning(message, similar[0], split, prefix + split + suffix)
    return files


def find_held_out_files(directory: Path) -> dict[str, Path]:
    """Find files such as `valid.txt` and `test_negatives.txt` in a directory without `train`."""
    files = {}
    for split in ("valid", "test"):
        pattern = rf"(?:[^.].*[-_.])?(?:{'|'.join(SPLIT_NAMES[split])})(?:[-_][^.]*)?{_FORMAT}"
        paths = [p for p in sorted(directory.iterdir()) if re.fullmatch(pattern, p.name, re.I)]
        # CoDEx keeps `test_negatives.txt` beside the true triples of `test.txt`.
        paths = [p for p in paths if re.search("neg|false", p.name, re.I)] or paths
        if len(paths) > 1:
            raise InputError(f"{directory} has both {paths[0].name} and {paths[1].name}; keep one")
        if paths:
            files[split] = paths[0]
    return files


def find_id_maps(directory: Path) -> dict[str, Path]:
    """Find the id maps of the RotatE code, LibKGE, OpenKE or DGL-KE, in that order."""
    paths = sorted(path for path in directory.iterdir() if path.is_file())
    return {
        key: path
        for key, patterns in _ID_MAP_NAMES.items()
        for pattern in reversed(patterns)
        for path in paths
        if re.fullmatch(pattern + _COMPRESSION, path.name, re.IGNORECASE)
    }


def has_name_first(id_map: Path, columns: object) -> bool:
    """Whether its program writes a map as name, id. Users write those of DGL-KE's `udd` so."""
    is_udd = str(columns).lower().startswith("udd_") and ".dict" not in id_map.suffixes
    return is_udd or "2id" in id_map.name
