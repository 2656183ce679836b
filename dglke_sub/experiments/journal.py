"""A study's Optuna journal, made to survive a full disk, a killed writer and a rename."""

import json
from pathlib import Path

from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage

from ..errors import InputError

_CREATE_STUDY_RECORD = b'{"op_code":0,'


class _RepairingLock(JournalFileOpenLock):
    """The lock that Optuna holds while it appends. It first removes an incomplete record.

    Optuna would append to that record, and then fail to parse the line. Its own locks are files
    that outlive their process, and it waits forever for one whose directory has been renamed.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, FileLock(path.with_name(f".{path.name}.lock"))
        self._valid_bytes = 0

    def acquire(self) -> bool:
        # Opening fails if the directory has moved, where FileLock would create it again.
        with self._path.open("rb+") as file:
            self._lock.acquire()
            try:
                file.seek(self._valid_bytes)
                for line in file:
                    if not _is_complete_record(line):
                        # A failed attempt to resume leaves only repeats of the first record.
                        if not all(later.startswith(_CREATE_STUDY_RECORD) for later in file):
                            raise InputError(f"{self._path} is damaged at byte {self._valid_bytes}")
                        file.truncate(self._valid_bytes)
                        break
                    self._valid_bytes += len(line)
            except BaseException:
                self._lock.release()
                raise
        return True

    def release(self) -> None:
        self._lock.release()


def _is_complete_record(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


def open_journal(path: Path) -> JournalStorage:
    lock = _RepairingLock(path)
    backend = JournalFileBackend(str(path), lock)
    lock.acquire()  # Repairs the journal before JournalStorage reads it.
    lock.release()
    return JournalStorage(backend)
