"""Opening files, with compression chosen by suffix, and atomic writes."""

import bz2
import errno
import gzip
import io
import lzma
import os
import secrets
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

type FilePath = str | os.PathLike[str]
COMPRESSORS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}

ZIP_MAGIC = b"PK\x03\x04"


@contextmanager
def read_text(path: FilePath, encoding: str = "utf-8-sig", errors: str = "replace") -> Iterator[IO[str]]:
    """Open `path` for reading text, with universal newlines."""
    opener = COMPRESSORS.get(Path(path).suffix.lower(), io).open
    with opener(path, "rt", encoding=encoding, errors=errors) as file:
        try:
            yield file
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} is corrupt or truncated: {error}") from error


def read_as_utf8(path: FilePath, encoding: str) -> bytes:
    """Return the text of `path` in UTF-8, with universal newlines."""
    with read_text(path, encoding, "strict") as file:
        data = file.buffer.read()  # type: ignore[attr-defined]
    if encoding in ("utf-8", "utf-8-sig") and data.isascii():  # decoding would only copy it
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    return io.TextIOWrapper(io.BytesIO(data), encoding).read().encode()


def is_archive(path: FilePath) -> bool:
    if not os.path.isfile(path):  # reading would consume a pipe, and a ZIP archive needs a seekable file
        return False
    with open(path, "rb") as file:
        return file.read(len(ZIP_MAGIC)) == ZIP_MAGIC


@contextmanager
def write_text(path: FilePath) -> Iterator[IO[str]]:
    """`write_atomically` for UTF-8 text."""
    compressor = COMPRESSORS.get(Path(path).suffix.lower())
    with write_atomically(path) as file:
        destination = compressor.open(file, "wb") if compressor else file
        text = io.TextIOWrapper(destination, "utf-8", newline="", write_through=True)
        try:
            yield text
        finally:
            text.detach()
            if compressor:
                destination.close()


@contextmanager
def write_atomically(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` only if the block exits without an exception.

    Symbolic links are followed, and the old file's permissions are kept. Pipes and devices cannot be
    replaced, so they are written directly.
    """
    check_writable(path)
    if _is_standard_output(path):
        sys.stdout.flush()
        yield sys.stdout.buffer
        return
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # the target may not exist, or the file system may lack permissions
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: FilePath) -> None:
    """Raise the `OSError` that writing to `path` would raise, so that a long job fails early."""
    target = Path(path).resolve()
    if target.is_dir():
        error_number = errno.EISDIR
    elif _is_stream(path) or _is_standard_output(path):
        return
    elif not target.parent.is_dir():
        error_number = errno.ENOENT
    elif not all(os.access(entry, os.W_OK) for entry in (target.parent, target) if entry.exists()):
        error_number = errno.EACCES
    else:
        return
    raise OSError(error_number, os.strerror(error_number), os.fspath(path))


def _is_stream(path: FilePath) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _is_standard_output(path: FilePath) -> bool:
    """/dev/stdout may resolve to a regular file that the shell has opened for appending."""
    with suppress(OSError, ValueError, AttributeError):
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    return False
