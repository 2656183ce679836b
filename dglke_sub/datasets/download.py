"""The public data sets that load by name."""

import os
from pathlib import Path

from ..errors import InputError
from ..runtime.cache import get_cache_directory

_ROTATE_URL = "https://github.com/DeepGraphLearning/KnowledgeGraphEmbedding/raw/master/data/"
_CODEX_URL = "https://raw.githubusercontent.com/tsafavi/codex/master/data/triples/"

DATASETS: dict[str, tuple[str | int, ...]] = {
    "WN18RR": (
        _ROTATE_URL + "wn18rr/",
        "35e81af3ae233327c52a87f23b30ad3c",
        "74a2ee9eca9a8d31f1a7d4d95b5e0887",
        "2b45ba1ba436b9d4ff27f1d3511224c9",
    ),
    "FB15k-237": (
        _ROTATE_URL + "FB15k-237/",
        "c05b87b9ac00f41901e016a2092d7837",
        "6a94efd530e5f43fcf84f50bc6d37b69",
        "f5bdf63db39f455dec0ed259bb6f8628",
    ),
    "YAGO3-10": (
        _ROTATE_URL + "YAGO3-10/",
        "a9da8f583ec3920570eeccf07199229a",
        "2d679a906f2b1ac29d74d5c948c1ad09",
        "14bf97890b2fee774dbce5f326acd189",
    ),
    "CoDEx-S": (
        _CODEX_URL + "codex-s/",
        "a212b97540f1b161b1d3bc3c64844783",
        "52f6c4eb8ccd99d411196bc0bdb32378",
        "3b579e19cc094b3c6dc2b7c57df372c6",
    ),
    "CoDEx-M": (_CODEX_URL + "codex-m/", 185_584, 10_310, 10_311),
    "CoDEx-L": (_CODEX_URL + "codex-l/", 551_193, 30_622, 30_622),
}
"""The base URL, then the MD5 sums of train, valid and test, or without sums their row counts."""


def download_dataset(name: str) -> Path:
    """Download and verify a data set, and return its directory in the cache."""
    import pooch

    base_url, *checksums = DATASETS[name]
    if mirror := os.environ.get("DGLKE_SUB_MIRROR"):
        base_url = f"{mirror.rstrip('/')}/{name}/"
    directory = get_cache_directory() / name
    for file, checksum in zip(("train.txt", "valid.txt", "test.txt"), checksums, strict=True):
        url = f"{base_url}{file}"
        known_hash = f"md5:{checksum}" if isinstance(checksum, str) else None
        try:
            path = Path(pooch.retrieve(url, known_hash, file, directory))
        except ValueError as error:
            raise InputError(f"{url} does not match its checksum, so it was discarded") from error
        except OSError as error:
            advice = "pass a directory with its train.txt, valid.txt and test.txt instead"
            raise InputError(f"cannot download {url} ({type(error).__name__}); {advice}") from error
        if not known_hash and len(path.read_bytes().splitlines()) != checksum:
            path.unlink()
            raise InputError(f"{url} lacks its {checksum:,} triples, so it was discarded")
    return directory
