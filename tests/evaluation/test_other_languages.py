"""Measures of text that is not English with spaces."""

import json
import unicodedata

import pytest
import sacrebleu

from fairseq_mmi_nat.common import tokenizers
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import Scorer, ScoringOptions, evaluate

from commands import mmi_nat, train
from synthetic import prepare

CHINESE = ["大门八点就锁了。", "钥匙在门卫那里。"], ["大门九点就锁了。", "钥匙在我这里。"]
JAPANESE = (
    ["門は八時に閉まります。", "鍵は守衛が持っています。"],
    ["門は九時に閉まります。", "鍵は私が持っています。"],
)
THAI = ["ประตูปิดตอนสองทุ่ม", "กุญแจอยู่ที่ยาม"], ["ประตูปิดตอนสามทุ่ม", "กุญแจอยู่ที่ฉัน"]
SEGMENTED = (
    ["大门 八点 就 锁 了 。", "钥匙 在 门卫 那里 。"],
    ["大门 九点 就 锁 了 。", "钥匙 在 我 这里 。"],
)
KOREAN = (
    ["문은 여덟 시에 잠겨요.", "열쇠는 경비실에 있어요."],
    ["문은 아홉 시에 잠겨요.", "열쇠는 여기 있어요."],
)
ENGLISH = ["The gate (门) shuts at eight.", "He has a key."], ["The gate shuts.", "I have a key."]


def evaluated(texts, **options):
    references, lines = texts
    return evaluate({"a": [lines]}, references, options=ScoringOptions(**options), resamples=100)


@pytest.mark.parametrize(
    ("texts", "tokenizer"),
    [(CHINESE, "zh"), (JAPANESE, "ja-mecab"), (THAI, "char")]
    + [(texts, "13a") for texts in (SEGMENTED, KOREAN, ENGLISH)],
)
def test_the_references_choose_the_tokeniser(texts, tokenizer):
    references, lines = texts
    bleu, result = sacrebleu.BLEU(tokenize=tokenizer), evaluated(texts)
    found, tokens = result.to_dict()["a"], " ".join(map(bleu.tokenizer, lines)).lower().split()
    assert found["bleu"] == pytest.approx(bleu.corpus_score(lines, [references]).score)
    assert found["avg_length"] == len(tokens) / 2
    assert found["distinct1"] == pytest.approx(len(set(tokens)) / len(tokens))
    assert f"tok:{tokenizer}" in result.signatures["tokens"]
    assert not any("--tokenize" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("texts", "options", "advice"),
    [
        (CHINESE, {"tokenize": "13a"}, "give --tokenize zh"),
        (JAPANESE, {"tokenize": "zh"}, "give --tokenize ja-mecab"),
        (THAI, {"tokenize": "none"}, "give --tokenize char"),
        (KOREAN, {"tokenize": "zh"}, "give --tokenize 13a"),
        ((SEGMENTED[0], CHINESE[1]), {}, "a is Chinese without spaces"),
        (CHINESE, {"tokenized_bleu": "none"}, "--tokenized-bleu finds words by spaces"),
    ],
)
def test_a_tokeniser_that_does_not_fit_is_named(texts, options, advice):
    assert sum(advice in warning for warning in evaluated(texts, **options).warnings) == 1


def test_japanese_without_mecab_is_counted_in_characters(monkeypatch, caplog):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    for name in ("open_tokenizer", "proper_tokenizer"):
        monkeypatch.setattr(tokenizers, name, getattr(tokenizers, name).__wrapped__)
    assert Scorer(JAPANESE[0]).options.tokenize == "char" and "sacrebleu[ja]" in caplog.text
    with pytest.raises(UserError, match=r"sacrebleu\[ja\]"):
        tokenizers.open_tokenizer("ja-mecab")


GERMAN = ["Das Tor ist seit acht Uhr zu, und der Pförtner hat den Schlüssel in der Tasche."] * 3


@pytest.mark.parametrize("texts", [CHINESE, KOREAN, (GERMAN, GERMAN)])
def test_the_english_stop_words_serve_english_alone(texts):
    result = evaluated(texts)
    assert "Stop %" not in result.table() and "stopwords:none" in result.table()
    assert '"stopword_rate": null' in result.to_json()
    assert "give --stopwords FILE" in result.warnings[-1]
    english = evaluated([lines * 10 for lines in ENGLISH])
    assert "Stop %" in english.table() and not english.warnings


def test_a_stop_word_may_be_several_characters():
    result = evaluated(CHINESE, stopwords=frozenset(["这里", "了", "里面"]))
    assert result.to_dict()["a"]["stopword_rate"] == pytest.approx(3 / 15) and not result.warnings


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC"), ("NFD", "NFD"), ("NFC", "NFC")])
def test_letters_match_in_any_normal_form(forms):
    lines = ["The café is shut.", "It is late."]
    ours, theirs = ([unicodedata.normalize(form, line) for line in lines] for form in forms)
    result = evaluate({"a": [ours]}, theirs, theirs)
    entry = result.to_dict()["a"]
    assert [entry["bleu"], entry["chrf"], entry["echo_rate"]] == pytest.approx([100, 100, 1])
    assert ("unicode" in result.signatures) == (ours != theirs) and not result.warnings


def test_tune_and_report_take_the_tokeniser_from_the_run(tmp_path, caplog):
    talks = list(zip(*CHINESE, strict=True))
    data = prepare(
        tmp_path, {"train": talks * 9, "valid": [t[::-1] for t in talks]}, "--workers", 1
    )
    train(data, tmp_path / "nat", 1, "--arch", "mmi_nat_tiny")
    tune = ["tune", tmp_path, "--system", "nat", "--dry-run"]
    by_run = mmi_nat(*tune)
    assert "for the metric dialogue, with the tokeniser zh" in caplog.text
    assert by_run == mmi_nat(*tune, "--tokenize", "zh") != mmi_nat(*tune, "--tokenize", "13a")
    assert "the valid set is Chinese without spaces" in caplog.text
    mmi_nat("report", tmp_path, "--system", "nat")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["human"]["avg_length"] == 8 and "tok:zh" in results["nat"]["signatures"]["bleu"]
    assert results["retrieval"]["verdict"]["model"] == "nat"
