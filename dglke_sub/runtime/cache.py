"""The location of downloads, encoded texts and compiled kernels."""

import os
from pathlib import Path

import platformdirs

from ..errors import InputError


def get_cache_directory() -> Path:
    """Return `$DGLKE_SUB_CACHE` or the user's cache directory, which need not be writable.

    Raises:
        InputError: The variable is unset and the user has no home directory.
    """
    if directory := os.environ.get("DGLKE_SUB_CACHE"):
        return Path(directory)
    try:
        return platformdirs.user_cache_path("dglke_sub").expanduser()
    except RuntimeError as error:
        raise InputError("there is no home directory for a cache; set DGLKE_SUB_CACHE") from error
