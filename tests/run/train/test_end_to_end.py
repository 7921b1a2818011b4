"""The recipes, from the downloads or from stock fairseq's files to the report."""

import gzip
import io
import json
import tarfile
import zipfile

import pytest

from fairseq_mmi_nat.run.folder import Run

from commands import PLUGIN, SMALL, fairseq, mmi_nat
from synthetic import ANIMALS, THINGS, pairs, write_corpus

QUICK = ["--updates", 2, *SMALL, "--max-positions", 24, "--encoder-layers", 1]


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, text in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def side(rows, index):
    return "".join(f"{row[index]}\n" for row in rows)


def results(run):
    return json.loads((run / "results.json").read_text())


def test_dialogue_from_the_downloads_to_table_1(recipe, quick_stages, mirror, tmp_path):
    folder, address = mirror
    words = ["UNknown", *ANIMALS, *THINGS]
    coded = [
        [" ".join(str(words.index(w) + 1) for w in x.split()) for x in p] for p in pairs(200, 1)
    ]
    text = "".join(f"{x}|{y} 1\n" for x, y in coded)
    write_tar(folder / "OpenSubData.tar", {"OpenSubData/t_given_s_dialogue_length2_6.txt": text})
    (folder / "movie_25000").write_text("\n".join(words))
    turns, talks = [], []
    for n, pair in enumerate(p for p in pairs(90, 2) if len(p[0].split()) >= 6):
        turns += [
            f"L{2 * n + i} +++$+++ u{i} +++$+++ m{n} +++$+++ N{i} +++$+++ {pair[i].title()}"
            for i in (0, 1)
        ]
        talks.append(f"u0 +++$+++ u1 +++$+++ m{n} +++$+++ ['L{2 * n}', 'L{2 * n + 1}']")
    files = {"a corpus/movie_lines.txt": turns, "a corpus/movie_conversations.txt": talks}
    write_zip(
        folder / "cornell_movie_dialogs_corpus.zip", {k: "\n".join(v) for k, v in files.items()}
    )

    run = tmp_path / "my run"
    systems = "ar-mmi-rl,ar-token-mmi,nat-mmi,dag-mmi"
    command = ["opensubtitles/run.sh", "--out", run, "--mirror", address, "--held-out", 5, *QUICK]
    command += ["--systems", systems, "--teacher", "ar-token-mmi"]
    done = recipe(*command, ADVERSARIAL_CONTEXTS="20", TEACHER_FLAGS="--beam 2")
    assert "--lexical-path" not in (run / "output/test.ar-token-mmi.flags").read_text()
    assert "tested on Cornell" in done.stdout
    assert list(results(run)) == [*systems.split(","), "retrieval", "human"]
    assert not Run.open(run).facts.redacted and Run.open(run).facts.min_conversations == 1
    assert "--invented-facts=keep" in (run / "output/test.dag-mmi.flags").read_text()
    assert "adversarial_success" in results(run)["nat-mmi"]
    assert (run / "data-bin/text/test.tgt").read_text().islower()
    assert "UNknown" not in (run / "text/train.tgt").read_text()


def test_translation_from_the_downloads_and_again(recipe, mirror, tmp_path):
    folder, address = mirror
    for name, rows in (
        ("train", pairs(200, 1)),
        ("val", pairs(9, 2)),
        ("test_2016_flickr", pairs(7, 3)),
    ):
        for index, lang in enumerate(("de", "en")):
            (folder / f"{name}.{lang}.gz").write_bytes(gzip.compress(side(rows, index).encode()))
    run = tmp_path / "run"
    command = ["wmt/run.sh", "--out", run, "--mirror", address, "--systems", "dag-best", *QUICK]
    room = {"DAG_FLAGS": "--extra-vertices 24"}  # an untrained teacher never stops early
    recipe(*command, **room)
    assert "tokenized_bleu" in results(run)["dag-best"]
    assert len((run / "output/test.dag-best.txt").read_text().splitlines()) == 7
    again = recipe(*command, **room)
    headings = [line for line in again.stderr.splitlines() if line.startswith("== ")]
    assert len(headings) == 12 and all(line.endswith("done already") for line in headings)
    assert "dag-best" in again.stdout and f"mmi-nat decode {run}" in again.stdout


def test_stock_data_and_a_stock_checkpoint_are_adopted(recipe, quick_stages, tmp_path):
    def pieces(rows):
        return [[" ".join(f"{w[:2]}@@ {w[2:]}" for w in x.split()) for x in row] for row in rows]

    splits = {
        "train": pieces(pairs(200, 1)),
        "valid": pieces(pairs(9, 2)),
        "test": pieces(pairs(7, 3)),
    }
    write_corpus(tmp_path, splits, ("en", "de"))
    prefixes = [f"--{split}pref={tmp_path / split}" for split in splits]
    data, run = tmp_path / "stock", tmp_path / "run"
    fairseq(
        "preprocess", "-s", "en", "-t", "de", "--joined-dictionary", *prefixes, "--destdir", data
    )
    shape = [
        f"--{s}-{f}"
        for s in ("encoder", "decoder")
        for f in ("layers=1", "embed-dim=16", "ffn-embed-dim=16")
    ]
    training = [
        "--user-dir",
        PLUGIN,
        "--cpu",
        "--optimizer",
        "adam",
        "--max-update",
        2,
        "--num-workers",
        0,
    ]
    fairseq(
        "train",
        data,
        "--arch",
        "transformer",
        *shape,
        *training,
        "--batch-size",
        32,
        "--save-dir",
        tmp_path,
    )
    stock = tmp_path / "checkpoint_last.pt"
    recipe(
        "wmt/run.sh",
        "--data-bin",
        data,
        "--ar-checkpoint",
        stock,
        "--out",
        run,
        "--systems",
        "nat-best",
        *QUICK,
    )
    assert (run / "ar/checkpoint_best.pt").read_bytes() == stock.read_bytes()
    assert (run / "ar-backward").is_dir() and not (run / "data-bin-distilled").exists()
    assert "compound-split:yes" in (run / "report.txt").read_text()
    assert results(run)["human"]["avg_length"] == pytest.approx(
        len(side(pairs(7, 3), 1).split()) / 7
    )
    reply = mmi_nat("decode", run, stdin="ca@@ t do@@ g\n")
    assert reply.strip() and "@@" not in reply


def talk(lang, text):
    return f'<refset lang="{lang}"><doc docid="1"><seg id="1">{text}</seg></doc></refset>'


@pytest.mark.parametrize(
    ("corpus", "sizes"),
    [("wmt14-en-de", (12, 1, 1)), ("wmt16-ro-en", (8, 1, 1)), ("iwslt14-de-en", (3, 1, 5))],
)
def test_each_corpus_is_fetched_and_read(recipe, mirror, programs, tmp_path, corpus, sizes):
    folder, address = mirror
    programs("sacrebleu", 'echo "a line of $2"')

    def both(prefix, *langs):
        rows = [*pairs(4, 1), ("ant", "far too many words")]
        return {f"{prefix}.{lang}": side(rows, i) for i, lang in enumerate(langs)}

    for name, prefix in (
        ("europarl-v7", "training/europarl-v7"),
        ("commoncrawl", "commoncrawl"),
        ("nc-v9", "training/news-commentary-v9"),
    ):
        write_tar(folder / f"training-parallel-{name}.tgz", both(f"{prefix}.de-en", "de", "en"))
    write_tar(folder / "training-parallel-ep-v8.tgz", both("ep/europarl-v8.ro-en", "ro", "en"))
    write_zip(folder / "en-ro.txt.zip", both("SETIMES.en-ro", "ro", "en"))
    sets = ["TED.dev2010", "TED.tst2010", "TED.tst2011", "TED.tst2012", "TEDX.dev2012"]
    files = {f"de-en/IWSLT14.{s}.de-en.{x}.xml": talk(x, s) for s in sets for x in ("de", "en")}
    for name, text in both("de-en/train.tags.de-en", "de", "en").items():
        files[name] = "".join(
            f"<url>{n}</url>\n<talkid>{n}</talkid>\n{x}\n" for n, x in enumerate(text.splitlines())
        )
    write_tar(folder / "de-en.tgz", files)
    flags = ["--corpus", corpus, "--mirror", address, "--stage", "download,extract"]
    recipe("wmt/run.sh", "--out", "run", *flags, HELD_OUT="1")
    for lang in corpus.split("-")[1:]:
        texts = (tmp_path / f"run/text/{split}.{lang}" for split in ("train", "valid", "test"))
        assert tuple(len(path.read_text().splitlines()) for path in texts) == sizes
