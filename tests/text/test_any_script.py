"""Text of any script through `prepare`, fairseq's commands and back."""

import json
import random
import shutil
import unicodedata
from pathlib import Path

import pytest
from fairseq.data import data_utils

import fairseq_mmi_nat
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.kinds import is_dialogue
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.text.codec import TextCodec

from commands import interactive, mmi_nat, refusal, rows, train
from synthetic import pairs, prepare, write_corpus

FROZEN = Path(__file__).parents[1] / "frozen"
TEXTS = [
    "门锁了吗？（八点）……好，谢谢！",
    "ﾄﾞｱは①番です。\u3000本当⁇",
    "ประตูน้ำปิดแล้ว\u200bครับ",
    "दरवाज़ा क्\u200dया बंद है।",
    "در را می\u200cبندم، ﷼۵",
    "\u200fהַשַּׁעַר נָעוּל",
    "문이 잠겼어요 ㅋㅋ",
    "👩\u200d👩\u200d👧 🇯🇵 ❤️ 1️⃣ 👍🏽",
    "Fermé\u202f! 5\u00a0m² ½ ﬁn ™",
    "▁▂▅▅ a▁b |||| <s> </s> @@ x",
]


def through(run, text):
    pieces = run.codec.encode(text)
    return run.codec.decode([run.dictionary[run.dictionary.index(piece)] for piece in pieces])


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    decomposed = [unicodedata.normalize("NFD", text) for text in TEXTS]
    # The sample is small, so SentencePiece itself sees hardly any of these lines.
    training = [*pairs(600, 1), *zip(decomposed, TEXTS[::-1], strict=True)]
    splits = {"train": training, "valid": [(text, text) for text in decomposed]}
    prepare(folder, splits, "--vocab-size", 400, "--sample", 300, "--workers", 1)
    return Run.open(folder)


def test_any_text_of_the_training_characters_comes_back_composed(scripts):
    draw, characters = random.Random(1), sorted(set("".join(TEXTS) + "cathenbell") - {" ", "⁇"})
    words = ["".join(draw.choices(characters, k=draw.randint(1, 6))) for _ in range(900)]
    mixed = [" ".join(["a", *words[n : n + 3]]) for n in range(0, len(words), 3)]
    covered = [text for text in mixed if unicodedata.is_normalized("NFC", text)]
    assert len(covered) > 250
    for text in [*TEXTS, *covered, "ca do ow dru ga"]:
        for form in ("NFC", "NFD"):
            given = unicodedata.normalize(form, text)
            assert through(scripts, given) == unicodedata.normalize("NFC", text)


def test_the_stored_sets_are_the_text(scripts):
    composed = [unicodedata.normalize("NFC", text) for text in TEXTS]
    assert scripts.lines("valid", "tgt") == composed
    symbols = scripts.dictionary.symbols
    decoded = [scripts.codec.decode([symbols[t] for t in row]) for row in scripts.targets("valid")]
    assert decoded == composed


def test_what_training_never_saw_takes_its_plain_form(tmp_path):
    run = Run.open(prepare(tmp_path, None, "--workers", 1).parent)
    assert through(run, "\ufeffｃａｔ\u00a0d\u00adog\u200b\t he\0n") == "cat dog hen"
    assert through(run, "cat ⁇ 门") == "cat ⁇ ⁇"


def test_words_keep_their_marks(tmp_path):
    words = ["किताबें", "می\u200cبندم", "น้ำ", "👍🏽"]
    training = [(" ".join(words), f"{word}!") for word in words] * 5
    run = prepare(tmp_path, {"train": training, "valid": [("a", "b")]}, "--workers", 1)
    assert TextCodec.of(run).encode(" ".join(words)) == [f"▁{word}" for word in words]


@pytest.mark.parametrize(
    "line", ["so, then " * 600, "门" * 70_000 + "锁"], ids=["words", "one word"]
)
def test_long_lines_are_learned_from(tmp_path, line):
    splits = {"train": [(line.strip(), line.strip())], "valid": [("a", "b")]}
    run = Run.open(prepare(tmp_path, splits, "--workers", 1).parent)
    assert through(run, line) == line.strip() and len(run.codec.encode(line)) < len(line) / 2


def test_a_large_alphabet_leaves_room_for_words(tmp_path):
    signs = [chr(0x4E00 + n) for n in range(1500)]
    training = [(f"{sign}。", "谢谢你") for sign in signs]
    splits = {"train": training, "valid": [("a", "b")]}
    run = Run.open(prepare(tmp_path, splits, "--vocab-size", 600, "--workers", 1).parent)
    assert run.codec.encode("谢谢你") == ["▁谢谢你"] and through(run, "".join(signs)) == "".join(
        signs
    )


def test_a_bare_word_start_is_one_space():
    assert data_utils.post_process("▁a ▁ ▁b ▁", "sentencepiece") == "a b"
    assert TextCodec(b"model").decode(["▁a", "▁", "▁b", "▁"]) == "a b"


def test_fairseq_interactive_reads_text_as_the_run_does(scripts):
    train(scripts.data_bin, scripts.folder / "nat", 1, "--arch", "mmi_nat_tiny")
    typed = [unicodedata.normalize("NFD", text) for text in TEXTS]
    sources = rows(interactive(scripts.folder, "nat", typed, "--buffer-size", 20), "S")
    assert [source for [[source]] in sources] == scripts.lines("valid", "src")


@pytest.mark.parametrize(
    ("text", "opus", "li2016"),
    [
        ("दरवाज़ा बंद है।", "दरवाज़ा बंद है ।", "दरवाज़ा बंद है ।"),
        ("می\u200cبندی، علی؟", "می\u200cبندی ، علی ؟", "می\u200cبندی علی ؟"),
        ("ปิดแล้ว!", "ปิดแล้ว !", "ปิดแล้ว !"),
        ("锁了吗？好，谢谢。", "锁了吗 ？ 好 ， 谢谢 。", "锁了吗 ？ 好 谢谢 。"),
        ("ok👩\u200d👧🇯🇵❤️", "ok 👩\u200d👧 🇯🇵 ❤️", "ok"),
    ],
)
def test_normalisers_keep_words_whole(text, opus, li2016):
    for name, expected in (("opus", opus), ("li2016", li2016)):
        assert NORMALISERS[name](text) == NORMALISERS[name](expected) == expected


def test_a_first_edition_run_spells_as_it_did_and_passes_that_on(frozen, tmp_path):
    assert TextCodec(None, "opus").normalise("बंद\u00a0है") == "ब ं द ह ै"
    old = Run.open(frozen)
    assert old.codec.encode("ｃａｔ▁dog") == ["▁cat", "▁dog"]
    mmi_nat("prepare", *write_corpus(tmp_path), "--init", frozen, "--out", tmp_path / "new")
    assert Run.open(tmp_path / "new").codec.encode("ｃａｔ▁dog") == ["▁cat", "▁dog"]


def test_an_old_run_keeps_the_sub_words_of_its_checkpoints(run):
    command = ["prepare", *write_corpus(run / "text"), "--out", run, "--overwrite"]
    pieces = (run / "data-bin/sentencepiece.model").read_bytes()
    assert f"--init {run}" in refusal(*command)
    mmi_nat(*command, "--init", run)
    assert (run / "data-bin/sentencepiece.model").read_bytes() == pieces
    assert mmi_nat("decode", run, stdin="cat dog\n") == "cup drum\n"


def test_an_old_run_whose_references_hold_a_nul_opens(run):
    path = run / "data-bin/text/valid.tgt"
    lines = Run.open(run).lines("valid", "tgt")
    path.write_bytes(b"\0" + path.read_bytes())
    assert Run.open(run).lines("valid", "tgt") == lines


@pytest.mark.parametrize("model", ["scripts", "packs/scripts.mmi"])
def test_the_frozen_second_edition_gives_its_stored_outputs(model, tmp_path):
    copy = shutil.copytree if model == "scripts" else shutil.copy
    stored = json.loads((FROZEN / "scripts-outputs.json").read_text(encoding="utf-8"))
    assert (
        fairseq_mmi_nat.load(copy(FROZEN / model, tmp_path / Path(model).name)).translate(
            stored["sources"]
        )
        == stored["replies"]
    )


CHINESE = ["你今天去公园吗？", "我们明天去看电影吧。"], ["我今天不去公园。", "明天我们去看吧！"]
JAPANESE = (
    ["今日は公園に行きますか。", "明日映画を見に行こう。"],
    ["今日は行きません。", "映画を見よう。"],
)
THAI = ["วันนี้ไปสวนไหม", "พรุ่งนี้ไปดูหนังกัน"], ["วันนี้ไม่ไป", "ไปดูกัน"]
ENGLISH = ["Are you going to the park?", "Let us see a film."], ["Not to the park?", "Let us go."]


@pytest.mark.parametrize("target", range(4))
@pytest.mark.parametrize("source", range(4))
def test_dialogue_is_told_from_translation_in_any_script(source, target):
    talks = (CHINESE, JAPANESE, THAI, ENGLISH)
    assert is_dialogue(talks[source][0], talks[target][1]) == (source == target)


def test_dialogue_in_a_language_of_many_word_forms():
    draw = random.Random(1)

    def lines(common):
        return [f"{draw.choice(common)} w{draw.random()} w{draw.random()}" for _ in range(200)]

    assert is_dialogue(lines("abc"), lines("abc")) and not is_dialogue(lines("abc"), lines("xyz"))


def test_the_alphabet_of_the_sources_does_not_count_against_the_language_model(run, caplog):
    own, signs = Run.open(run).dictionary.symbols, [chr(0x4E00 + n) for n in range(400)]
    NgramModel.load(run / "lm.arpa", [*own, *signs])
    assert "in part" not in caplog.text
    NgramModel.load(run / "lm.arpa", [*own, *(sign * 2 for sign in signs)])
    assert "in part" in caplog.text
