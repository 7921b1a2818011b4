"""Bans, openings, required words, sampling and varied lists, in every kind of system."""

from functools import cache
from itertools import product
from pathlib import Path

import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding.options import checked_flags
from fairseq_mmi_nat.errors import UserError

import toys
from commands import best_texts, generate, interactive, mmi_nat, refusal
from synthetic import pairs

PACKS = Path(__file__).parents[1] / "frozen/packs"
RUNS = ["dag-mmi", "nat-fast", "ar", "ar-mmi", "dag-best"]
SYSTEMS = [*RUNS, "graph.mmi", "chain.mmi"]
SOURCES, TARGETS = map(list, zip(*pairs(13, 3), strict=True))
LINES = ["cat dog owl", "owl ant cat"]


@cache
def load(run, system):
    if system.endswith(".mmi"):
        return fairseq_mmi_nat.load(PACKS / system)
    return fairseq_mmi_nat.load(run, system, cpu=True)


def named(run, system):
    return [PACKS / system] if system.endswith(".mmi") else [run, "--system", system]


@pytest.fixture(params=SYSTEMS)
def model(frozen_graph, request):
    return load(frozen_graph, request.param)


@pytest.mark.parametrize("make", [toys.dag_pair, toys.nat_pair, toys.ar_pair])
@pytest.mark.parametrize(
    ("asked", "obeys"),
    [
        ({"ban_words": ["W1", "w0 w2"]}, lambda x: "w1" not in x and "w0 w2" not in x),
        ({"require_words": ["w2 w0"]}, lambda x: "w2 w0" in x),
        ({"require_words": ["w1", "w2"]}, lambda x: "w1" in x and "w2" in x),
        ({"prefix": "w2 w1"}, lambda x: x.startswith("w2 w1")),
    ],
)
def test_a_wide_search_gives_the_best_of_all_texts_that_obey(make, asked, obeys):
    decoder, source = toys.decoder(make(3), words=3), [4, 5, 6]
    wide = {"beam": 90} if make is toys.ar_pair else {"search_beam": 200, "repeats": "allow"}
    flags = {"min_len": 3, "max_len_b": 3, **wide}
    every = [y for y in product((4, 5, 6), repeat=3) if obeys(decoder.vocabulary.text(y))]
    scored = toys.rescore(decoder, source, every, **flags)
    best = max(scored, key=lambda candidate: candidate.score)
    ((found,),) = toys.decode(decoder, [source], **flags | asked)
    assert (found.tokens, found.score) == (best.tokens, pytest.approx(best.score, abs=1e-4))


@pytest.mark.parametrize("more", [{}, {"sampling": True, "temperature": 2}, {"varied": True}])
def test_every_reply_obeys(model, more):
    assert all("cup" in text for text in model.translate(LINES))
    asked = {"ban_words": ["CUP"], "require_words": ["yarn"], "prefix": "drum "}
    for texts in model.texts(LINES, nbest=3, **asked, **more):
        assert texts
        for words in map(str.split, texts):
            assert words[0] == "drum" and "yarn" in words and "cup" not in words


def test_a_ban_spares_longer_words_and_other_replies(model):
    assert model.translate(LINES, ban_words=["cu", "up", "cup cup"]) == model.translate(LINES)


def test_a_steered_reply_has_the_score_that_reranking_gives_it(model):
    (reply,) = model.generate(LINES[0], require_words=["yarn"])
    (again,) = model.rerank(LINES[0], [reply.text])
    assert [t.piece for t in reply.tokens] == [t.piece for t in again.tokens]
    assert (reply.score, reply.specificity) == pytest.approx(
        (again.score, again.specificity), abs=1e-2
    )


def test_a_half_typed_word_is_completed(model):
    assert model.translate("cat dog", prefix="cup dr") == "cup drum"


def test_samples_differ_and_follow_the_seed(model):
    def drawn(seed, **cuts):
        return model.texts(SOURCES, sampling=True, temperature=6, seed=seed, **cuts)

    assert drawn(1) == drawn(1) != drawn(2)
    assert drawn(1, sampling_topk=1) == drawn(2, sampling_topk=1) == drawn(3, sampling_topp=1e-6)


def test_varied_replies_open_differently_and_keep_the_best(model):
    def openings(**flags):
        found = model.texts(SOURCES, nbest=3, **flags)
        assert [texts[0] for texts in found] == model.translate(SOURCES)
        return {len({tuple(text.split()[:3]) for text in texts}) for texts in found}

    assert openings(varied=True) == {3} != openings()


def test_a_line_that_cannot_be_met_leaves_the_others_their_places(model, caplog):
    lines = ["cat dog", {"source": "cat", "require_words": ["猫"]}, "owl ant"]
    assert model.translate(lines) == ["cup drum", "", "oar arch"]
    assert "line 2 gets no reply: the model's vocabulary cannot spell '猫'" in caplog.text
    too_many = {"source": "cat", "require_words": "yarn, oar, arch"}
    found = model.generate(["cat dog", "owl ant", too_many], max_len_b=2)
    assert list(map(len, found)) == [1, 1, 0] and "ask for fewer" in found[2].reason
    assert "line 3 gets no reply" in caplog.text


def test_a_prefix_that_is_banned_gets_no_reply(model):
    assert model.generate("cat owl", prefix="cup", ban_words=["cup"], require_words=["yarn"]) == []


def test_what_is_less_specific_than_asked_is_not_said(model, caplog):
    scores = [group[0].specificity for group in model.generate(SOURCES)]
    least = sum(sorted(scores)[6:8]) / 2
    expected = [x * (s > least) for x, s in zip(model.translate(SOURCES), scores, strict=True)]
    assert model.translate(SOURCES, min_specificity=least) == expected
    assert expected.count("") == 7 and "no reply" not in caplog.text
    fitting, other = (model.rerank("cat dog", [text])[0] for text in ("cup drum", "oar arch"))
    assert fitting.specificity > max(other.specificity, 0)


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_command_line_gives_what_python_gives(frozen_graph, system, tmp_path):
    (bans := tmp_path / "bans.txt").write_text("Cup\n")
    flags = ["--ban-words", bans, "--require-words", "yarn, oar", "--prefix", "drum ar"]
    printed = mmi_nat("decode", *named(frozen_graph, system), *flags, stdin="\n".join(LINES))
    asked = {"ban_words": ["cup"], "require_words": ["yarn", "oar"], "prefix": "drum ar"}
    expected = load(frozen_graph, system).translate(LINES, **asked)
    assert printed.splitlines() == expected and all(expected)
    if system in RUNS:
        assert best_texts(interactive(frozen_graph, system, LINES, *flags)) == expected


@pytest.mark.parametrize("system", SYSTEMS)
def test_constraints_after_tabs_are_a_glossary(frozen_graph, system):
    lines = ["cat dog\tdrum\tcup", "owl ant", "cat\t猫", "cat dog\tyarn"]
    decode = ("decode", *named(frozen_graph, system), "--constraints")
    found = mmi_nat(*decode, stdin="\n".join(lines)).splitlines()
    assert "cup" in found[0].partition("drum")[2] and "yarn" in found[3]
    assert found[1:3] == ["oar arch", ""]
    assert mmi_nat(*decode, "unordered", stdin=lines[0]) == "cup drum\n"
    if system in RUNS:
        assert best_texts(interactive(frozen_graph, system, lines, "--constraints")) == found


@pytest.mark.parametrize("system", RUNS[:3])
def test_prefix_size_begins_as_the_reference_does(frozen_graph, system):
    flags = ["--sampling", "--temperature", 50, "--beam", 1]

    def openings(*more):
        return [x.split()[:2] for x in best_texts(generate(frozen_graph, system, *flags, *more))]

    assert openings("--prefix-size", 2) == [x.split()[:2] for x in TARGETS] != openings()


@pytest.mark.parametrize("system", ["dag-mmi", "graph.mmi"])
def test_typed_words_are_never_interpreted(frozen_graph, system):
    printed = mmi_nat("decode", *named(frozen_graph, system), "--prefix", "${x}", stdin=LINES[0])
    assert printed.startswith("${x}")


@pytest.mark.parametrize(
    "saved",
    ['cup\n"no, drum"\n', '\ufeff cup,\r\n\r\n"no, drum";\r\n'],
)
def test_a_list_of_bans_is_read_as_it_was_saved(tmp_path, saved):
    (path := tmp_path / "bans.csv").write_bytes(saved.encode())
    assert checked_flags({"ban_words": path})["ban_words"] == ("cup", "no, drum")


def test_an_empty_list_of_bans_draws_a_warning(tmp_path, caplog):
    (path := tmp_path / "bans.txt").write_text("\n")
    assert (
        not checked_flags({"ban_words": path})["ban_words"] and "nothing is banned" in caplog.text
    )


def test_a_doubtful_list_of_bans_is_refused(tmp_path):
    (path := tmp_path / "bans.txt").write_text("cup\ndrum, oar\n")
    with pytest.raises(UserError, match="line 2, may hold several"):
        checked_flags({"ban_words": path})
    assert "no such file" in refusal("decode", PACKS / "graph.mmi", "--ban-words", "cup")
