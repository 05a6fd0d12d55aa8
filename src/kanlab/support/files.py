"""Atomic file writes, and array files that cannot contain code."""

import hashlib
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kanlab.errors import UserError

READ_ERRORS = (OSError, ValueError, KeyError, TypeError)
"""What reading a missing or damaged file can raise."""

_MAX_SIGNATURE_BYTES = 2**24  # A PDF has its metadata at the end.


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace the file in one step, so that a crash or a full disk never leaves half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with temporary_path.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def serialize_arrays(named: Mapping[str, Any]) -> bytes:
    """The content of an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **named)
    return buffer.getvalue()


def read_arrays(path: Path) -> dict[str, Any]:
    """The arrays of an .npz file. Reading them verifies their checksums."""
    content = path.read_bytes()
    try:
        return parse_arrays(content)
    except Exception as error:  # The exception's type depends on which byte is damaged.
        raise ValueError(f"{path.name} is damaged: {error}") from None


def parse_arrays(content: bytes) -> dict[str, Any]:
    """The inverse of `serialize_arrays`."""
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def select_output_path(path: Path, signature: bytes) -> Path:
    """A path that kanlab may overwrite: `path`, or else `<stem>.kanlab<suffix>`.

    `signature` is a regular expression that matches the start of each file of this kind that
    kanlab writes. A file that does not match belongs to the user.
    """
    for candidate in (path, path.with_stem(f"{path.stem}.kanlab")):
        if not candidate.exists():
            return candidate
        if candidate.is_file():
            with candidate.open("rb") as file:
                if re.match(signature, file.read(_MAX_SIGNATURE_BYTES)):
                    return candidate
    raise UserError(f"{path} and {candidate.name} are not kanlab's files. Use another directory.")
