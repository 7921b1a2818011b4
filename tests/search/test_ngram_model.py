"""Estimation, ARPA files and their cache, against plain dictionaries."""

import gzip
import itertools
import math
import shutil
from collections import Counter

import numpy as np
import pytest

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search import NgramModel, estimate_arpa
from fairseq_mmi_nat.search.lm import model as ngram_model
from fairseq_mmi_nat.search.lm import rows
from fairseq_mmi_nat.search.lm.counts import count_ngrams
from fairseq_mmi_nat.search.lm.kneser_ney import estimate

MARKERS = ["<s>", "<pad>", "</s>", "<unk>"]
VOCABULARY = [*MARKERS, "▁a", "▁b", "c", "▁d"]
ARPA = """\\data\\
ngram 1=6
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.5
-0.7\t</s>
-2\t<unk>
-0.6\t▁a\t-0.25
-0.8\t▁b\t0.125
-0.9\tc

\\2-grams:
-0.3\t<s> ▁a\t-0.1
-0.2\tc </s>

\\3-grams:
-0.05\t▁a ▁b c

\\end\\
"""
SENTENCE = [4, 5, 6, 7]
LOG10_SCORES = [-0.3, -0.1 - 0.25 - 0.8, -0.05, -2, -0.7]


@pytest.fixture
def arpa(tmp_path):
    path = tmp_path / "run" / "lm.arpa"
    path.parent.mkdir()
    path.write_bytes(ARPA.encode())
    return path


def log10_scores(path, vocabulary=VOCABULARY):
    return NgramModel.load(path, vocabulary).score(SENTENCE) / math.log(10)


def naive_kneser_ney(sentences, order, size, thresholds=(0,) * 5):
    """Return p(word | history), straight from Chen and Goodman's formulas."""
    padded = [(0, *sentence, 2) for sentence in sentences]
    raw = Counter(
        s[i : i + n] for s in padded for n in range(1, order + 1) for i in range(len(s) - n + 1)
    )
    preceding = Counter(gram[1:] for gram in raw)
    counts = {g: c if len(g) == order or g[0] == 0 else preceding[g] for g, c in raw.items()}
    del counts[(0,)]
    discounts = {}
    for n in range(1, order + 1):
        seen = Counter(count for gram, count in counts.items() if len(gram) == n)
        discounts[n] = [0, 0.5, 1, 1.5]
        if seen[1] and seen[2] and seen[3]:
            y = seen[1] / (seen[1] + 2 * seen[2])
            estimates = [k - (k + 1) * y * seen[k + 1] / seen[k] for k in (1, 2, 3)]
            if min(estimates) > 0:
                discounts[n] = [0, *estimates]

    def probability(word, history):
        lower = probability(word, history[1:]) if history else 1 / size
        following = Counter({g[-1]: c for g, c in counts.items() if g[:-1] == history})
        if not following:
            return lower
        taken = discounts[len(history) + 1]
        kept = {w: c for w, c in following.items() if raw[(*history, w)] > thresholds[len(history)]}
        own = Counter({w: c - taken[min(c, 3)] for w, c in kept.items()})
        return (own[word] + (following.total() - own.total()) * lower) / following.total()

    return probability


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize("count", [1, 300])
def test_estimates_equal_the_formulas(tmp_path, order, count):
    rng = np.random.default_rng(order)
    vocabulary = [*MARKERS, *(f"w{index}" for index in range(60))]
    sentences = [(4 + rng.zipf(1.6, rng.integers(8)) % 60).tolist() for _ in range(count + 4)]
    train = sentences[:count]
    tokens = np.array([token for sentence in train for token in (*sentence, 2)])
    estimate_arpa(tokens, vocabulary, order, tmp_path / "lm.arpa.gz")
    model = NgramModel.load(tmp_path / "lm.arpa.gz", vocabulary)
    probability = naive_kneser_ney(train, order, len(set(tokens)) + 1)
    assert model.order == order
    for sentence in sentences[-7:]:
        words = (0, *sentence, 2)
        expected = [
            probability(words[t], words[max(0, t - order + 1) : t]) for t in range(1, len(words))
        ]
        assert model.score(sentence) == pytest.approx(np.log(expected), abs=2e-5)


def zipf_corpus(count):
    rng = np.random.default_rng(0)
    sentences = [(4 + rng.zipf(1.6, rng.integers(8)) % 20).tolist() for _ in range(count)]
    return sentences, np.array([token for sentence in sentences for token in (*sentence, 2)])


def estimated(tokens, thresholds, folder, size=24, at_once=10**6):
    text = (tokens[piece] for piece in rows.blocks(len(tokens), at_once))
    with count_ngrams(text, size, len(thresholds), folder, at_once) as counts:
        assert not list(folder.iterdir())  # so a kill leaves nothing
        sections = estimate(counts, thresholds)
        assert [len(s.words) for s in sections[1:]] == counts.above(thresholds)[1:]
    return sections


@pytest.mark.parametrize("thresholds", [(0, 1), (0, 0, 1), (0, 1, 2, 2), (0, 0, 0, 3, 10**6)])
def test_pruned_estimates_equal_the_formulas_and_sum_to_one(tmp_path, thresholds):
    sentences, tokens = zipf_corpus(300)
    order, words = len(thresholds), sorted({3, *tokens.tolist()})
    model = NgramModel.of(estimated(tokens, thresholds, tmp_path), 24)
    probability = naive_kneser_ney(sentences, order, len(words), thresholds)
    for prefix in {tuple(sentence[:n]) for sentence in sentences[:6] for n in range(6)}:
        found = [model.score([*prefix, word])[-2] for word in words]
        expected = [probability(word, (0, *prefix)[1 - order :]) for word in words]
        assert found == pytest.approx(np.log(expected), abs=2e-5)
        assert np.exp(found).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("at_once", "size"), [(2, 24), (37, 24), (37, 70_000)])
def test_the_model_does_not_depend_on_how_much_is_held(tmp_path, monkeypatch, at_once, size):
    tokens, thresholds = zipf_corpus(60)[1], (0, 0, 1, 1)
    tokens[tokens > 4] += size - 24
    expected = estimated(tokens, thresholds, tmp_path, size)
    monkeypatch.setattr(rows, "BLOCK_ROWS", 3)
    found = estimated(tokens, thresholds, tmp_path, size, at_once)
    np.testing.assert_equal(*([vars(s) for s in model] for model in (found, expected)))
    assert set(found[0].words[:, 0]) == {0, 3, *tokens}


def test_a_stored_model_has_the_cache_that_parsing_it_gives(tmp_path):
    vocabulary, path = [*MARKERS, *(f"w{index}" for index in range(20))], tmp_path / "lm.arpa"
    NgramModel.store(estimated(zipf_corpus(300)[1], (0, 0, 1), tmp_path), vocabulary, path)
    cache = path.with_name("lm.arpa.cache")
    with np.load(cache) as saved:
        stored = dict(saved)
    cache.unlink()
    NgramModel.load(path, vocabulary)
    with np.load(cache) as parsed:
        np.testing.assert_equal(dict(parsed), stored)


def test_unseen_symbols_do_not_inherit_a_frequent_unk(tmp_path):
    estimate_arpa(np.array([3, 4, 3, 5, 3, 2, 2]), VOCABULARY, 3, tmp_path / "lm.arpa")
    model = NgramModel.load(tmp_path / "lm.arpa", VOCABULARY)
    assert model.score([4, 7])[1] < model.score([4, 3])[1] - 1
    following = [model.score([4, token])[1] for token in range(1, len(VOCABULARY))]
    assert np.exp(following).sum() == pytest.approx(1, abs=1e-5)


def test_symbols_may_hold_odd_blanks_or_look_like_numbers(tmp_path):
    odd = [*MARKERS, "▁a\u00a0", "\u2028\x0c\x85", "-1.5", "\\end\\"]
    tokens = np.array([4, 5, 6, 7, 2, 7, 5, 2])
    estimate_arpa(tokens, odd, 3, tmp_path / "odd.arpa")
    estimate_arpa(tokens, VOCABULARY, 3, tmp_path / "plain.arpa")
    assert (log10_scores(tmp_path / "odd.arpa", odd) == log10_scores(tmp_path / "plain.arpa")).all()


@pytest.mark.parametrize(
    ("tokens", "order", "message"),
    [
        ([], 3, "no text"),
        ([4], 3, "dictionary"),
        ([9, 2], 3, "dictionary"),
        ([4, 2], 6, "2 to 5"),
        ([8, 2], 3, "cannot hold"),
    ],
)
def test_a_bad_corpus_writes_nothing(tmp_path, tokens, order, message):
    with pytest.raises(UserError, match=message):
        estimate_arpa(np.array(tokens, int), [*VOCABULARY, "x y"], order, tmp_path / "lm.arpa")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(6))
def test_any_set_of_ngrams_backs_off_by_the_rule(arpa, seed):
    """The files lack many prefixes and suffixes, and hold a word that the run does not know."""
    rng = np.random.default_rng(seed)
    names = [*VOCABULARY, "foreign"]
    table = {(word,): (-rng.random(), rng.normal()) for word in (0, 2, 3, 4, 5, 6, 8)}
    for n, _ in itertools.product(range(2 if seed % 2 else 6, 7), range(60)):
        gram = tuple(rng.choice([3, 4, 5, 6, 8], n).tolist())
        table[gram] = (-rng.random(), rng.normal() * rng.integers(2))
    lines = ["\\data\\", *(f"ngram {n}={sum(len(g) == n for g in table)}" for n in range(1, 7))]
    for n in range(1, 7):
        lines.append(f"\\{n}-grams:")
        for gram, (logprob, backoff) in table.items():
            if len(gram) == n:
                lines.append(f"{logprob} {' '.join(names[word] for word in gram)} {backoff}")
    arpa.write_text("\n".join([*lines, "\\end\\"]), encoding="utf-8")

    def score(gram):
        return (
            table[gram][0] if gram in table else table.get(gram[:-1], (0, 0))[1] + score(gram[1:])
        )

    model = NgramModel.load(arpa, VOCABULARY)
    tokens = [word for gram in table for word in gram if 2 < word < 8] + [7]
    words = (0, *tokens[:-1], 3, 2)
    expected = [score(words[max(0, t - 5) : t + 1]) for t in range(1, len(words))]
    assert model.score(tokens) / math.log(10) == pytest.approx(expected, abs=1e-5)
    assert (model.score(tokens) <= model.ceilings[[*tokens, 2]] + 1e-5).all()


@pytest.mark.parametrize(
    "text",
    [
        ARPA,
        "\ufeff" + ARPA.replace("\n", "\r\n"),
        "Made by a toolkit.\nThe data mark is \\data\\\n\\1-grams:\np w\n" + ARPA + "\nnotes\n",
        ARPA.replace("<unk>", "<UNK>").replace("s>", "S>").replace("\\data", "\\DATA"),
        ARPA.replace("\t", "  ").replace("\n", " \n\n").replace("=", " = "),
        ARPA.replace("-99", "-inf").replace("-0.05", "-5E-2").rstrip(),
    ],
)
def test_other_toolkits_spellings_score_the_same(arpa, text):
    arpa.write_bytes(text.encode())
    assert log10_scores(arpa) == pytest.approx(LOG10_SCORES)


def test_without_unk_an_unknown_word_is_all_but_impossible(arpa):
    arpa.write_bytes(ARPA.replace("-2\t<unk>\n", "").replace("1=6", "1=5").encode())
    assert log10_scores(arpa)[3] == pytest.approx(-100)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("lm.arpa", b"", "no .data"),
        ("lm.arpa", ARPA.encode("utf-16"), "UTF-8"),
        ("lm.arpa", b"mmap lm \x00\xff" * 9, "not a whole ARPA"),
        ("lm.arpa", ARPA.encode()[:100], "fewer than"),
        ("lm.arpa", ARPA.encode()[:-7], "end of the file"),
        ("lm.arpa", ARPA.replace("2=2", "2=3").encode(), "among the 3 2-grams"),
        ("lm.arpa", ARPA.replace("2=2", "2=1").encode(), "by its counts"),
        ("lm.arpa", ARPA.replace("2=2", f"2={10**17}").encode(), "too many"),
        ("lm.arpa", ARPA.replace("-0.9", "-0,9").encode(), "0,9"),
        ("lm.arpa", ARPA.replace("-0.9", "nan").encode(), "nan"),
        ("lm.arpa", ARPA.replace("</s>", "x").encode(), "boundaries"),
        ("lm.arpa", ARPA.replace("▁", "").encode(), "another vocabulary"),
        ("lm.arpa.gz", gzip.compress(ARPA.encode(), mtime=0)[:-30], "damaged gzip"),
        ("lm.arpa.gz", gzip.compress(ARPA.encode(), mtime=0)[:-8] + bytes(8), "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_leaves_no_cache(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        NgramModel.load(tmp_path / name, VOCABULARY)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_whole_words_are_refused_even_if_they_are_all_insides_of_words(arpa):
    arpa.write_bytes(ARPA.replace("▁", "").encode())
    with pytest.raises(UserError, match="starts a word"):
        NgramModel.load(arpa, [*VOCABULARY, "a"])


def test_a_partial_match_warns_each_time_but_a_joint_dictionary_does_not(arpa, caplog):
    NgramModel.load(arpa, [*VOCABULARY, "▁der", "▁die", "▁das"])
    assert not caplog.text
    for _ in range(2):
        NgramModel.load(arpa, VOCABULARY[:6])
    assert caplog.text.count("knows 2 of its 3 words") == 2


def test_the_cache_moves_with_its_folder(arpa, tmp_path, monkeypatch):
    log10_scores(arpa)
    shutil.copytree(arpa.parent, tmp_path / "moved", copy_function=shutil.copyfile)
    monkeypatch.delattr(ngram_model, "read_arpa")
    assert log10_scores(tmp_path / "moved" / arpa.name) == pytest.approx(LOG10_SCORES)


def test_the_cache_follows_the_file_the_vocabulary_and_the_version(arpa, monkeypatch):
    log10_scores(arpa)
    arpa.write_bytes(ARPA.replace("-0.3", "-0.4").encode())
    assert log10_scores(arpa)[0] == pytest.approx(-0.4)
    assert log10_scores(arpa, [*MARKERS, "▁b", "▁a", "c", "▁d"])[0] == pytest.approx(-1.3)
    log10_scores(arpa)
    cache = arpa.with_name("lm.arpa.cache")
    monkeypatch.setattr(ngram_model, "CACHE_VERSION", 99)
    log10_scores(arpa)
    with np.load(cache) as saved:
        assert saved["version"] == 99


def test_a_damaged_cache_is_harmless(arpa):
    log10_scores(arpa)
    cache = arpa.with_name("lm.arpa.cache")
    whole = cache.read_bytes()
    for place in range(0, len(whole), 41):
        for rest in (b"", bytes([whole[place] ^ 64]) + whole[place + 1 :]):
            cache.write_bytes(whole[:place] + rest)
            assert log10_scores(arpa) == pytest.approx(LOG10_SCORES)


def test_a_folder_that_cannot_be_written_still_loads(arpa, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(np, "savez", refuse)
    assert log10_scores(arpa) == pytest.approx(LOG10_SCORES)
    assert list(arpa.parent.iterdir()) == [arpa]
