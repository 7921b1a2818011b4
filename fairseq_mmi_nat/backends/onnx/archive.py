"""The container of a packed model: a zip file of a manifest, blobs and arrays of numbers."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from fairseq_mmi_nat.common.records import check_format
from fairseq_mmi_nat.errors import UserError

PACK_FORMAT = 7  # `pack.py` upgrades the older ones
MANIFEST = "mmi-pack.json"
MOST_INFLATION, SPARE_BYTES = 32, 64 * 2**20
"""A pack may unpack to so many times its size, and so many bytes more. Most stay below 4 times."""
_FIRST_NAME = 30  # where a zip file holds its first member's name
_NUMBERS = ("<u2", "<i4", "<i8", "<f4")

Members = Mapping[str, bytes | np.ndarray]


def write_archive(stream: IO[bytes], manifest: dict[str, Any], members: Members) -> None:
    """The same content gives the same bytes."""
    arrays, blobs = {}, dict[str, bytes]()
    for name, member in members.items():
        if isinstance(member, np.ndarray):
            member = np.ascontiguousarray(member, member.dtype.newbyteorder("<"))
            arrays[name] = {"type": member.dtype.str, "shape": member.shape}
            # All numbers' first bytes, then their second, and so on: that compresses far better.
            member = member.reshape(-1, 1).view(np.uint8).T.tobytes()
        blobs[name] = member
    described = json.dumps({"format": PACK_FORMAT, **manifest, "arrays": arrays}, indent=1)
    blobs = {MANIFEST: described.encode(), **blobs}
    _write_zip(stream, blobs, zipfile.ZIP_DEFLATED)
    if sum(map(len, blobs.values())) > _most_inflated(stream.tell()):  # it would be refused
        stream.seek(0)
        stream.truncate()
        _write_zip(stream, blobs, zipfile.ZIP_STORED)


def _write_zip(stream: IO[bytes], blobs: Mapping[str, bytes], method: int) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, blob in blobs.items():
            archive.writestr(zipfile.ZipInfo(name), blob, method)


def _most_inflated(file_bytes: int) -> int:
    return SPARE_BYTES + MOST_INFLATION * file_bytes


@contextmanager
def open_archive(path: Path) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """The manifest, and the other members by name. An error within the context counts as damage."""
    if not path.is_file():
        raise UserError(f"there is no packed model {path}: check the path, or run `mmi-nat pack`")
    with path.open("rb") as stream:
        start = stream.read(_FIRST_NAME + len(MANIFEST))
        if start[_FIRST_NAME:] != MANIFEST.encode() and not _lists_manifest(stream):
            raise UserError(f"{path} is not a packed model: make one with `mmi-nat pack RUN`")
        with as_damage(path), zipfile.ZipFile(stream) as archive:
            _check_inflation(archive, path)
            manifest = json.loads(_read_blob(archive, MANIFEST))
            check_format(path, manifest["format"], PACK_FORMAT)
            yield manifest, _LazyMembers(archive, manifest.pop("arrays"))


def _check_inflation(archive: zipfile.ZipFile, path: Path) -> None:
    """By the sizes that the members declare, past which none is read."""
    members, size = archive.infolist(), path.stat().st_size
    if (inflated := sum(member.file_size for member in members)) > _most_inflated(size):
        raise UserError(
            f"{path} has {size:,} bytes and would unpack to {inflated:,}, so it is changed or "
            "damaged: copy it again"
        )
    # With any other method, zipfile cannot stop at a size.
    if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise UserError(
            f"{path} is damaged, or zipped by another method than deflate: copy it again"
        )


class _LazyMembers(Mapping[str, Any]):
    """Inflates a member when it is asked for, so that one which nobody needs costs nothing."""

    def __init__(self, archive: zipfile.ZipFile, arrays: dict[str, Any]) -> None:
        self.archive = archive
        self.arrays = {name: (array["type"], array["shape"]) for name, array in arrays.items()}
        self.names = dict.fromkeys(archive.namelist())
        if not self.names.keys() >= arrays.keys():
            raise ValueError("an array of the manifest is missing")

    def __getitem__(self, name: str) -> Any:
        if name in self.arrays:
            return _read_planes(self.archive, name, *self.arrays[name])
        return _read_blob(self.archive, name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _read_blob(archive: zipfile.ZipFile, name: str) -> bytes:
    """`ZipFile.read` would inflate all that is there, whatever size is declared."""
    with archive.open(name) as stream:
        # One byte more reaches the end, where the checksum is tested.
        return stream.read(archive.getinfo(name).file_size + 1)


def _lists_manifest(stream: IO[bytes]) -> bool:
    """A pack that was unzipped and zipped again may hold its members in another order."""
    try:
        with zipfile.ZipFile(stream) as archive:
            return MANIFEST in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return False


def _read_planes(archive: zipfile.ZipFile, name: str, kind: str, shape: list[int]) -> np.ndarray:
    dtype = np.dtype(_NUMBERS[_NUMBERS.index(kind)])
    if math.prod(map(int, shape)) * dtype.itemsize != archive.getinfo(name).file_size:
        raise ValueError(f"{name} has another size than the manifest says")
    # In column order, which makes the transposed tables of the LM contiguous without a copy.
    array = np.empty(shape, dtype, order="F")
    planes = array.T[..., None].view(np.uint8).T
    with archive.open(name) as stream:
        for plane in planes:
            plane[...] = np.frombuffer(stream.read(plane.size), np.uint8).reshape(shape)
    return array


@contextmanager
def as_damage(path: Path) -> Iterator[None]:
    """Damage surfaces as errors of many types, and ONNX Runtime's have no common base."""
    try:
        yield
    except (UserError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise UserError(f"{path} is cut short or damaged: copy it again") from error


def coarse(values: np.ndarray) -> np.ndarray:
    """Single-precision numbers rounded to 8 binary digits, which compress to a third."""
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
