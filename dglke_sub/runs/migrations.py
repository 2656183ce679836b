"""Upgrades the stored settings of runs, studies and aligners to the current format version.

No stored value is ever completed from the defaults of `Settings` or `AlignSettings`, so those may
change. A new setting needs a new format version here, with the value that older releases implied.
"""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError

FORMAT_VERSION = 3

Migrations = Mapping[int, Mapping[str, Any]]
"""For each format version, the settings that it added and their values in all older versions."""

RUN_MIGRATIONS: Migrations = {
    2: {"loss": "sigmoid", "reciprocal": False, "relation_prediction": 0.0, "precision": "float32"},
    3: {
        "symmetric": (),
        "edge_weights_hash": "",
        "rerank": False,
        "rerank_models": (),
        "refit": False,
    },
}
"""These also apply to the settings that a study's trials share."""

ALIGNER_MIGRATIONS: Migrations = {2: {}, 3: {}}


def check_format_version(version: int, source: object) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has the newer format version {version}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade dglke_sub"
        )


def migrate_settings(
    settings: Mapping[str, Any], version: int, migrations: Migrations
) -> dict[str, Any]:
    """Return `settings` of format `version` with the settings that later versions added."""
    migrated = dict(settings)
    for later_version in range(version + 1, FORMAT_VERSION + 1):
        migrated = {**migrations[later_version], **migrated}
    return migrated


def migrate_study_identity(identity: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Return a study's shared settings and data digest in the current format version."""
    settings = dict(identity)
    # Studies record their version from version 3 on. Version 2 added the setting `loss`.
    version = settings.pop("format_version", 2 if "loss" in settings else 1)
    check_format_version(version, source)
    return migrate_settings(settings, version, RUN_MIGRATIONS)
