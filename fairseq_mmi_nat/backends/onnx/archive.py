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
_FIRST_NAME = 30  # where a zip file holds its first member's name
_NUMBERS = ("<u2", "<i4", "<i8", "<f4")

Members = Mapping[str, bytes | np.ndarray]


def write_archive(stream: IO[bytes], manifest: dict[str, Any], members: Members) -> None:
    """The same content gives the same bytes."""
    arrays, blobs = {}, {}
    for name, member in members.items():
        if isinstance(member, np.ndarray):
            member = np.ascontiguousarray(member, member.dtype.newbyteorder("<"))
            arrays[name] = {"type": member.dtype.str, "shape": member.shape}
            # All numbers' first bytes, then their second, and so on: that compresses far better.
            member = member.reshape(-1, 1).view(np.uint8).T.tobytes()
        blobs[name] = member
    described = json.dumps({"format": PACK_FORMAT, **manifest, "arrays": arrays}, indent=1)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, blob in {MANIFEST: described.encode(), **blobs}.items():
            archive.writestr(zipfile.ZipInfo(name), blob, zipfile.ZIP_DEFLATED)


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest, and the other members by name."""
    if not path.is_file():
        raise UserError(f"there is no packed model {path}: check the path, or run `mmi-nat pack`")
    with path.open("rb") as stream:
        start = stream.read(_FIRST_NAME + len(MANIFEST))
        if start[_FIRST_NAME:] != MANIFEST.encode() and not _lists_manifest(stream):
            raise UserError(f"{path} is not a packed model: make one with `mmi-nat pack RUN`")
        with as_damage(path), zipfile.ZipFile(stream) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            check_format(path, manifest["format"], PACK_FORMAT)
            members: dict[str, Any] = {
                name: _read_planes(archive, name, array["type"], array["shape"])
                for name, array in manifest.pop("arrays").items()
            }
            members |= {name: archive.read(name) for name in {*archive.namelist()} - {*members}}
    return manifest, members


def _lists_manifest(stream: IO[bytes]) -> bool:
    """A pack that was unzipped and zipped again may hold its members in another order."""
    try:
        with zipfile.ZipFile(stream) as archive:
            return MANIFEST in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return False


def _read_planes(archive: zipfile.ZipFile, name: str, kind: str, shape: list[int]) -> np.ndarray:
    dtype = np.dtype(_NUMBERS[_NUMBERS.index(kind)])
    if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size:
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
