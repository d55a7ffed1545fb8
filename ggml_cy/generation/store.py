"""A private folder of checked files, within a limit on their size. Processes may share it.

A file is its key, its contents, and a CRC-32 of both. So one that was cut short, damaged or renamed is noticed when it
is read, and is then removed. That makes locks and temporary files needless.
"""

import contextlib
import os
import re
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path

from ggml_cy._base.errors import FileError, file_error

SUBFOLDER = "ggml-cy-prompts"  # so that the user's own folder keeps its mode and its files
NAME = re.compile(r"[0-9a-f]{64}")
CHECKSUM_BYTES = 4
SMALLEST_FILE = 4096  # what one takes on a disk
SPARE_SHARE = 16  # the folder is counted again each time that one part in this many has been written


def _checksum(key: bytes, contents: bytes | memoryview) -> bytes:
    return zlib.crc32(contents, zlib.crc32(key)).to_bytes(CHECKSUM_BYTES, "little")


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Store:
    """Keys are SHA-256 digests. A file's time of modification is its age, and the oldest make room for new ones."""

    def __init__(self, parent: Path, max_bytes: int) -> None:
        self.folder, self.max_bytes = parent / SUBFOLDER, max_bytes
        self.n_spare_bytes = 0  # that may be written before the folder is counted again
        try:
            self._make_folder()
            self._make_room(0)
        except OSError as error:
            raise error if isinstance(error, FileError) else file_error(error, "use", self.folder) from None

    def _make_folder(self) -> None:
        """Even the names are private: they would confirm a guess at a prompt."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sys.platform != "win32":
            if self.folder.lstat().st_uid != os.geteuid():
                raise FileError(f"{self.folder} belongs to another user, who could read and forge its prompts")
            self.folder.chmod(0o700)

    def _path(self, key: bytes) -> Path:
        return self.folder / key.hex()

    def touch(self, key: bytes, time_ns: int) -> bool:
        """Sets a file's age. False if there is no such file."""
        try:
            os.utime(self._path(key), ns=(time_ns, time_ns))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        return True

    def read(self, key: bytes, n_bytes: int) -> memoryview | None:
        """None if the file is missing, or is not what was written."""
        expected = len(key) + n_bytes + CHECKSUM_BYTES
        try:
            with self._path(key).open("rb") as file:
                data = memoryview(file.read(expected + 1))
        except FileNotFoundError:
            return None
        contents = data[len(key) : -CHECKSUM_BYTES]
        if len(data) == expected and data[: len(key)] == key and data[-CHECKSUM_BYTES:] == _checksum(key, contents):
            return contents
        self._remove(self._path(key))
        return None

    def write(self, key: bytes, parts: Iterable[bytes], time_ns: int) -> None:
        """A file that is there already stays, and one that is larger than the limit is not written."""
        if self.touch(key, time_ns):
            return
        contents = b"".join(parts)
        n_bytes = max(len(key) + len(contents) + CHECKSUM_BYTES, SMALLEST_FILE)
        if n_bytes > self.max_bytes:
            return
        if n_bytes > self.n_spare_bytes or not self.folder.exists():
            self._make_folder()
            self._make_room(n_bytes)
        self.n_spare_bytes -= n_bytes
        try:
            with open(self._path(key), "wb", opener=_open_private) as file:
                file.writelines([key, contents, _checksum(key, contents)])
        except BaseException:
            self._remove(self._path(key))
            raise
        self.touch(key, time_ns)

    def _remove(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # on Windows, another process may have it open
            path.unlink()

    def _make_room(self, n_bytes: int) -> None:
        """For that many bytes now, and for some more before the next count."""
        files = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                if NAME.fullmatch(entry.name) and entry.is_file():
                    state = entry.stat()
                    files.append((state.st_mtime_ns, max(state.st_size, SMALLEST_FILE), entry.path))
        n_wanted = max(n_bytes, self.max_bytes // SPARE_SHARE)
        n_used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if n_used + n_wanted <= self.max_bytes:
                break
            self._remove(Path(path))
            n_used -= size
        self.n_spare_bytes = n_wanted
