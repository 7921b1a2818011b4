"""Each measure against values worked out by hand, or against sacrebleu itself."""

import math
import random
import tracemalloc

import pytest
import sacrebleu

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import Scorer, ScoringOptions
from fairseq_mmi_nat.evaluation.compare import count_subword_lines
from fairseq_mmi_nat.evaluation.metrics import split_compounds


def measure(hypotheses, references=None, **options):
    scorer = Scorer(references or hypotheses, ScoringOptions(**options))
    return {name: s.value() for name, s in next(scorer.statistics([hypotheses])).items()}


def test_distinct_is_over_the_whole_corpus():
    values = measure(["a b", "a b"])
    assert (values["distinct1"], values["distinct2"]) == (0.5, 0.5)


def test_counting_measures_by_hand():
    # the the cat sat . | (nothing) | dogs , bark ! | dogs , bark !
    values = measure(["The the cat sat.", "", "Dogs, bark!", "dogs , bark !"])
    assert values["avg_length"] == 13 / 4
    assert values["distinct1"] == 8 / 13
    assert values["distinct2"] == 7 / 10
    assert values["repeat_rate"] == 1 / 10
    assert values["stopword_rate"] == 2 / 13
    assert values["commonest_rate"] == 2 / 4


def test_no_bigram_crosses_a_line():
    values = measure(["a", "a"])
    assert (values["distinct2"], values["repeat_rate"]) == (0, 0)


def test_own_stop_words_replace_the_library_list():
    assert measure(["the cat Cat sat"], stopwords=frozenset({"CAT"}))["stopword_rate"] == 0.5


def test_bleu_and_chrf_by_hand():
    scores = Scorer(["a b c d e f"]).score(["a b c d x"])
    brevity = math.exp(1 - 6 / 5)
    assert scores["bleu"] == pytest.approx(100 * brevity * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert scores["bleu2"] == pytest.approx(100 * brevity * (4 / 5 * 3 / 4) ** 0.5)
    assert scores["length_ratio"] == 5 / 6
    precision, recall = (1 + 1) / 2, (2 / 3 + 1 / 2) / 2
    chrf = 100 * 5 * precision * recall / (4 * precision + recall)
    assert Scorer(["abc"]).score(["ab"])["chrf"] == pytest.approx(chrf)


@pytest.mark.parametrize("tokenize", ["13a", "none", "char"])
@pytest.mark.parametrize("lowercase", [False, True])
def test_remembered_lines_score_like_fresh_ones(tokenize, lowercase):
    draw = random.Random(0)
    words = ["a", "A", "cat,", "don't", "3.5", "é", UNKNOWN_WORD]
    pool = [" ".join(draw.choices(words, k=draw.randrange(9))) for _ in range(12)]
    references = draw.choices(pool, k=20)
    scorer = Scorer(references, ScoringOptions(tokenize, lowercase))
    for _ in range(5):
        hypotheses = draw.choices(pool, k=20)
        scores = scorer.score(hypotheses)
        for key, metric in {
            "bleu": sacrebleu.BLEU(lowercase, tokenize=tokenize),
            "bleu2": sacrebleu.BLEU(lowercase, tokenize=tokenize, max_ngram_order=2),
            "chrf": sacrebleu.CHRF(lowercase=lowercase),
        }.items():
            assert scores[key] == pytest.approx(metric.corpus_score(hypotheses, [references]).score)
        tokens = [token for line in hypotheses for token in scorer.tokens(line)]
        assert scores["distinct1"] == len(set(tokens)) / len(tokens)


def test_blank_output_scores_zero():
    assert set(Scorer(["a b", "c"]).score(["", " "]).values()) == {0}


def test_compound_split_credits_the_parts_of_a_word():
    assert split_compounds("US-Wahl - a-b-c") == "US ##AT##-##AT## Wahl - a ##AT##-##AT## b-c"
    texts = ["x y z US-Wahl"], ["x y z US-Senat"]
    assert measure(*texts, tokenized_bleu="none")["tokenized_bleu"] == 0
    split = measure(*texts, tokenized_bleu="none", compound_split=True)["tokenized_bleu"]
    assert split == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)


def test_moses_tokenises_raw_text():
    pytest.importorskip("sacremoses")
    # it 's a cat . against it 's a cat !
    bleu = measure(["it's a cat."], ["it's a cat!"], tokenized_bleu="en")["tokenized_bleu"]
    assert bleu == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)


def test_subword_marks():
    assert (
        count_subword_lines(["un@@ happy", "cut@@", "\u2581a \u2581b", "me@host", "a @-@ b"]) == 3
    )


def test_unequal_lengths_are_refused():
    with pytest.raises(UserError, match="1 hypotheses and 2 references"):
        Scorer(["a", "b"]).score(["a"])


def test_echo_is_the_share_of_content_words_that_stand_in_the_source():
    sources = ["I don't like Han Solo, it's sad.", "Любишь кино?", "Yes."]
    replies = ["Yeah, it's han Solo! Don't.", "Кино хорошее.", "It is ..."]
    assert Scorer(replies, sources=sources).score(replies)["echo_rate"] == pytest.approx(3 / 5)
    assert "echo_rate" not in Scorer(replies).score(replies)


def sentences(count, seed):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdefghij", k=5)) for _ in range(50)] + ["so-so", "the"]
    return [" ".join(draw.choices(words, k=draw.randrange(20))) for _ in range(count)]


def test_runs_measured_together_get_the_figures_of_each_alone():
    references, other = sentences(30, 0), sentences(30, 1)
    runs = [other, references[:15] + other[15:], references]
    options = ScoringOptions(tokenized_bleu="none", compound_split=True)
    together = Scorer(references, options, other).statistics(runs)
    for run, statistics in zip(runs, together, strict=True):
        alone = Scorer(references, options, other).score(run)
        shared = alone.keys() & statistics.keys()
        assert {"bleu", "chrf", "tokenized_bleu", "distinct2", "echo_rate"} <= shared
        assert {key: statistics[key].value() for key in shared} == {k: alone[k] for k in shared}


def test_the_table_keeps_no_n_grams_of_the_references():
    references, lines = sentences(200, 2), sentences(200, 3)
    measure(["loads the stop words"])
    tracemalloc.start()
    try:
        next(Scorer(references).statistics([lines]))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8000 * len(lines)  # the n-grams alone take 20,000 bytes a line
