import itertools
from pathlib import Path

import pytest

from fairseq_mmi_nat.cli.main import main


class Extractor:
    """Runs `mmi-nat extract` as a user would, in a scratch folder."""

    def __init__(self, folder, capsys):
        self.folder = folder
        self.capsys = capsys
        self.runs = itertools.count()

    def write(self, name, content):
        path = self.folder / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, format_, *arguments):
        self.prefix = self.folder / "out" / f"run{next(self.runs)}"
        arguments = ["--format", format_, "--out", self.prefix, *arguments]
        return main(["extract", *map(str, arguments)])

    def read(self, suffixes=("src", "tgt")):
        texts = [Path(f"{self.prefix}.{suffix}").read_bytes().decode() for suffix in suffixes]
        return list(zip(*(text.splitlines() for text in texts), strict=True))

    def pairs(self, format_, *arguments, suffixes=("src", "tgt")):
        assert self.run(format_, *arguments) == 0
        return self.read(suffixes)

    def error(self, format_, *arguments):
        assert self.run(format_, *arguments) == 1
        assert not list(self.prefix.parent.glob(f"*{self.prefix.name}.*"))
        return self.capsys.readouterr().err.splitlines()[-1]


@pytest.fixture
def extract(tmp_path, capsys):
    return Extractor(tmp_path, capsys)
