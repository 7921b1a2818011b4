"""What a user who needs speed would run instead: the AR forward model in CTranslate2."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ctranslate2

from fairseq_mmi_nat.backends.onnx.shortlist import Shortlist
from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.checkpoints import export

Engine = Callable[[list[str]], list[str]]


def vocabulary_map(shortlist: Shortlist, symbols: Sequence[str]) -> Iterator[str]:
    """Our shortlist in CTranslate2's format, where the empty key's tokens always stand."""
    for key, tokens in zip(("", *symbols), (shortlist.common, *shortlist.related), strict=True):
        yield f"{key}\t{' '.join(symbols[token] for token in sorted(set(tokens.tolist())))}"


def convert(run: Run, shortlist: Shortlist | None, scratch: Path) -> str:
    forward = export(run, run.checkpoint("ar"), scratch, overwrite=False)[0]
    converter = ctranslate2.converters.FairseqConverter(str(forward), str(run.data_bin))
    folder = converter.convert(str(scratch / "ctranslate2"))
    if shortlist:
        write_lines(Path(folder, "vmap.txt"), vocabulary_map(shortlist, run.dictionary.symbols))
    return folder


def engine(run: Run, translator: ctranslate2.Translator, **search: Any) -> Engine:
    def translate(lines: list[str]) -> list[str]:
        found = translator.translate_batch([run.codec.encode(line) for line in lines], **search)
        return [run.codec.decode(result.hypotheses[0]) for result in found]

    return translate
