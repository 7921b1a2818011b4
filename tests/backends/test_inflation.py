"""A small file cannot make its reader hold much memory."""

import gzip
import json
import shutil
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from fairseq_mmi_nat.backends.onnx import archive
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.lm.arpa import read_arpa

GRAPH = Path(__file__).parents[1] / "frozen/packs/graph.mmi"
MEGABYTE = 2**20


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 4 * MEGABYTE
    finally:
        tracemalloc.stop()


def with_zeros(folder, name, megabytes, method=zipfile.ZIP_DEFLATED):
    path = Path(shutil.copyfile(GRAPH, folder / "a.mmi"))
    with zipfile.ZipFile(path, "a", method, compresslevel=1) as pack:
        pack.writestr(name, bytes(megabytes * MEGABYTE))
    return path


@pytest.mark.parametrize("name", ["extra.bin", "replies.txt"])
def test_a_pack_that_inflates_too_far_is_refused_unread(tmp_path, name):
    path = with_zeros(tmp_path, name, 90)
    with in_little_memory(), pytest.raises(UserError, match="would unpack to 94,"):
        Pack.read(path)


def test_a_member_that_is_not_needed_is_not_inflated(tmp_path):
    path = with_zeros(tmp_path, "extra.bin", 20)
    with in_little_memory():
        assert Pack.read(path).symbols == Pack.read(GRAPH).symbols


def test_a_member_is_not_read_past_the_size_that_it_declares(tmp_path):
    path = with_zeros(tmp_path, "replies.txt", 20)
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<I", x) for x in (20 * MEGABYTE, 9))))
    with in_little_memory(), pytest.raises(UserError, match="cut short or damaged"):
        Pack.read(path)
    with pytest.raises(UserError, match="another method"):
        Pack.read(with_zeros(tmp_path, "replies.txt", 1, zipfile.ZIP_BZIP2))


@pytest.mark.parametrize("shape", [[10**9], ["x", 10**9], [-14, -1], [0, 10**12]])
def test_a_false_shape_is_refused_before_its_array_is_made(tmp_path, shape):
    with zipfile.ZipFile(GRAPH) as old, zipfile.ZipFile(tmp_path / "a.mmi", "w") as new:
        manifest = json.loads(old.read(archive.MANIFEST))
        manifest["arrays"]["outputs"]["shape"] = shape
        new.writestr(archive.MANIFEST, json.dumps(manifest))
        for name in old.namelist()[1:]:
            new.writestr(name, old.read(name))
    with in_little_memory(), pytest.raises(UserError, match="damaged"):
        Pack.read(tmp_path / "a.mmi")


def test_an_honest_pack_opens_however_well_it_would_compress(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "SPARE_BYTES", 0)
    words = b"cup\n" * 3 * MEGABYTE
    replace(Pack.read(GRAPH), common_words=words).save(tmp_path / "a.mmi")
    assert Pack.read(tmp_path / "a.mmi").common_words == words


@pytest.mark.parametrize(
    ("rest", "times", "cause"),
    [(b"x", 20 * MEGABYTE, "more than 100,000 bytes"), (b"ngram 2=0\n", 10**5, "than 100 orders")],
)
def test_an_endless_language_model_is_refused(tmp_path, rest, times, cause):
    path = tmp_path / "lm.arpa.gz"
    path.write_bytes(gzip.compress(b"\\data\\\nngram 1=1\n" + rest * times, 1))
    with in_little_memory(), pytest.raises(UserError, match=cause):
        read_arpa(path, ["<s>", "<pad>", "</s>", "<unk>"])
