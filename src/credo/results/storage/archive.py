"""The container: a zip of one JSON document and its arrays, with a version and a checksum."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO

import numpy as np

from credo.errors import DataError
from credo.graph import Array
from credo.results.files import PathLike, as_path, replacing
from credo.results.labels import printable
from credo.results.storage.typed import Json

FORMAT = 1
_KIND, _HEADER, _DOCUMENT = "credo fit", "header.json", "fit.json"
#: We do not compress. A file that was repacked may unpack to this many times its size.
_MOST_EXPANSION = 100


class _Unreadable(DataError):
    """The file is not ours to read, as opposed to damaged."""


def checksum(document: bytes, arrays: Sequence[Array]) -> str:
    digest = hashlib.sha256(document)
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_atomically(
    path: PathLike, document: Mapping[str, Json], arrays: Sequence[Array], release: str
) -> None:
    text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    header = {"kind": _KIND, "format": FORMAT, "release": release, "arrays": len(arrays)}
    header["sha256"] = checksum(text, arrays)
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for at, array in enumerate(arrays):
            with archive.open(f"arrays/{at}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextlib.contextmanager
def opened(path: PathLike) -> Iterator[tuple[Mapping[str, Json], list[Array]]]:
    """The document and the arrays. Whatever goes wrong in making sense of them is a DataError."""
    with open(as_path(path), "rb") as file:
        try:
            yield _read(file)
        except _Unreadable as error:
            raise DataError(f"{str(path)!r} {error}") from None
        except Exception as error:
            cause = printable(str(error).split("\n")[0][:200]) or type(error).__name__
            raise DataError(
                f"{str(path)!r} is damaged, so it cannot be loaded ({cause}).\n"
                "  It may be truncated, or changed since it was saved. Copy or save it again."
            ) from error


def _read(file: IO[bytes]) -> tuple[Mapping[str, Json], list[Array]]:
    foreign = _Unreadable("is not a saved Credo fit. Such a file comes from post.save(path).")
    if file.read(4) != b"PK\x03\x04":
        raise foreign
    if not zipfile.is_zipfile(file):
        raise ValueError("its end is missing")
    with zipfile.ZipFile(file) as archive:
        if _HEADER not in archive.namelist():
            raise foreign
        room = _MOST_EXPANSION * os.fstat(file.fileno()).st_size + 2**24
        if sum(member.file_size for member in archive.infolist()) > room:
            raise ValueError("it unpacks to far more than its own size")
        header = json.loads(archive.read(_HEADER))
        if not isinstance(header, dict) or header.get("kind") != _KIND:
            raise foreign
        if type(header["format"]) is not int or header["format"] < 1:
            raise ValueError("it has no valid format version")
        if header["format"] > FORMAT:
            raise _Unreadable(
                f"has format version {header['format']}, from a newer release of Credo. This one "
                f"reads up to version {FORMAT}.\n  Upgrade Credo to load it."
            )
        text = archive.read(_DOCUMENT)
        arrays = [_array(archive, at) for at in range(header["arrays"])]
    if checksum(text, arrays) != header["sha256"]:
        raise ValueError("its contents do not match its checksum")
    native = [array.astype(array.dtype.newbyteorder("="), copy=False) for array in arrays]
    for array in native:
        array.flags.writeable = False
    return json.loads(text), native


def _array(archive: zipfile.ZipFile, at: int) -> Array:
    with archive.open(f"arrays/{at}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
    if array.dtype.kind not in "fiub":
        raise ValueError(f"array {at} does not hold real numbers")
    return array
