"""Checks on paths, made before any work, and writing that never leaves half a file."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from slatworks.errors import SlatworksError

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    """Open an input, or say why it cannot be."""
    if os.path.isdir(path):
        raise SlatworksError(f"{path} is a folder. Name a file in it.")
    try:
        file = open(path, "rb")  # noqa: SIM115 (the caller's own errors must not be caught here)
    except OSError as error:
        raise SlatworksError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        yield file


def check_output(path: PathLike, extensions: Collection[str] | None = None) -> str:
    """Refuse a path that cannot be written or has none of the `extensions`. Return its extension in lower case."""
    extension, target = Path(path).suffix.lower(), Path(os.path.realpath(path))
    if extensions is not None and extension not in extensions:
        raise SlatworksError(f"Cannot write {path}: the extension picks the format. Use {', '.join(extensions)}.")
    try:
        if not target.parent.is_dir():
            raise SlatworksError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
        if target.exists() and not target.is_file():
            raise SlatworksError(f"Cannot write {path}: it is a folder or a device. Choose another name.")
        if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
            raise SlatworksError(f"Cannot write {path}: permission denied. Choose another place.")
    except OSError as error:
        raise _cannot_write(path, error) from None
    return extension


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete. On any failure, what was there stays."""
    check_output(path)
    target = Path(os.path.realpath(path))  # write through a link, not over it
    temporary = target.with_name(f".slatworks-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from None
    finally:
        temporary.unlink(missing_ok=True)


def _cannot_write(path: PathLike, error: OSError) -> SlatworksError:
    return SlatworksError(f"Cannot write {path}: {error.strerror or error}. Choose another place.")
