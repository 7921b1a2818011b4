"""What cannot be served gets its true reason without the work, and long lists take linear work."""

import itertools
import random
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.decoding import decoder, meanings, phrase_lists
from fairseq_mmi_nat.decoding.options import checked_flags
from fairseq_mmi_nat.decoding.translation import constraints as sharing
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search import kbest
from fairseq_mmi_nat.search.constraints import phrases
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.service.lengths import opening

from commands import mmi_nat

PACKS = Path(__file__).parents[1] / "frozen/packs"
WORDS = ["cup", "drum", "yarn", "oar", "arch"]


@cache
def pack(name=None):
    return fairseq_mmi_nat.load(name and PACKS / f"{name}.mmi")


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@pytest.mark.parametrize("name", ["graph", "chain"])
@pytest.mark.parametrize(
    "asked", [{"prefix": "cup drum " * 4000}, {"require_words": ["\t".join(["cup", "oar"] * 4000)]}]
)
def test_what_no_reply_can_hold_builds_no_automaton(name, asked):
    with spy(phrases, "_automaton") as built:
        found = pack(name).generate(["cat dog", {"source": "cat", **asked}, "owl ant"])
    assert [x[0].text for x in found[::2]] == ["cup drum", "oar arch"] and not built.called
    assert "take at least 8,000 tokens, and a reply has at most" in found[1].reason


@pytest.mark.parametrize("more", [{}, {"sampling": True}, {"nbest": 2, "varied": True}])
def test_the_room_that_a_refusal_names_is_that_of_the_lines_graph(more):
    model = pack("graph")
    for source in ("cat", "cat dog owl"):
        room = len(model.generate(source, min_len=100)[0].tokens)
        assert model.generate(source, prefix=" ".join(["cup"] * room), **more)
        reason = model.generate(source, prefix="cup " * (room + 1), **more).reason
        assert f"at least {room + 1} tokens, and a reply has at most {room}:" in reason


def test_words_that_do_not_fit_the_graph_are_not_searched_for():
    with spy(GraphSearch, "run") as run:
        assert "at most 4:" in pack("graph").generate("cat", require_words=WORDS).reason
    assert {call.args[1].longest for call in run.call_args_list} == {0}


def test_a_run_names_the_length_that_the_flags_allow(frozen_graph):
    for system in ("dag-mmi", "nat-fast", "ar"):
        model = fairseq_mmi_nat.load(frozen_graph, system, cpu=True)
        reason = model.generate("cat dog", require_words=WORDS, max_len_b=3).reason
        assert "at least 5 tokens, and a reply has at most 3:" in reason


def test_phrases_that_overlap_share_their_room():
    asked = {"prefix": "cup drum", "require_words": ["cup drum", "drum oar", "oar"]}
    assert pack("graph").translate("cat dog owl", max_len_b=3, **asked) == "cup drum oar"


def test_a_search_takes_only_so_many_required_tokens_and_beams():
    model, triples = pack("chain"), list(map(" ".join, itertools.product(WORDS, repeat=3)))
    assert "have 375 tokens, and a search takes at most 256" in (
        model.generate("cat", require_words=triples).reason
    )
    wide = {"require_words": WORDS[:3], "search_beam": 25_001}
    assert "take 4 beams of 25,001" in model.generate("cat", **wide).reason
    assert model.translate("cat", replies=["oar", "yarn cup drum"], **wide) == "yarn cup drum"


@pytest.mark.parametrize("bans", [[], ["sorry"]])
def test_an_unknown_prefix_is_not_called_banned(bans):
    def answer(prefix):
        return pack().generate("Are you coming?", prefix=prefix, ban_words=bans)

    for prefix in ("Привет ", "🎷"):
        assert answer(prefix).reason == f"the model's vocabulary cannot spell the prefix {prefix!r}"
    assert answer("🎷 Yes, ")[0].text.startswith("🎷 Yes, ")
    assert bool(answer("So sorry, I")) != bool(bans)
    assert not bans or answer("So sorry, I").reason == "its opening holds a banned word"


def test_unspelt_phrases_select_in_a_reply_set_without_backtracking():
    replies, entry = ["cup " * 40, "猫 " + "cup " * 40, "cup " * 20 + "猫"], "cup\t" * 20 + "猫"
    assert pack("graph").texts(["cat"], replies=replies, require_words=[entry], nbest=3) == [
        replies[2:]
    ]


def test_an_endless_list_of_bans_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(phrase_lists, "MOST_CHARACTERS", 30)
    assert checked_flags({"ban_words": ["cup"] * 10})["ban_words"] == ("cup",)
    (path := tmp_path / "bans.txt").write_text("cup\n" * 11 + "not, read\n")
    for bans in (itertools.repeat("cup"), path):
        with pytest.raises(UserError, match="--ban-words has more than 30 characters"):
            checked_flags({"ban_words": bans})


def test_a_line_with_too_many_phrases_for_its_sentences_keeps_its_place(monkeypatch, caplog):
    monkeypatch.setattr(sharing, "MOST_TRIALS", 5)
    lines = ["Der Hund sieht den Ball.", "Der Hund sieht den Ball. " * 3 + "\tbird\tred"] * 2
    found = mmi_nat("decode", PACKS / "sixth-format.mmi", "--constraints", stdin="\n".join(lines))
    assert list(map(bool, found.splitlines())) == [True, False, True, False]
    assert "line 4 gets no reply: placing 2 required phrases in 3 sentences" in caplog.text


def test_a_long_varied_list_is_made_of_narrow_searches():
    with spy(decoder.Decoder, "_propose") as propose:
        (texts,) = pack("graph").texts(["cat dog owl"], nbest=40, varied=True)
    assert len(set(texts)) == 40
    assert [call.args[2].nbest for call in propose.call_args_list] == [40, *[10] * 39]


def test_a_long_varied_list_from_a_set_compares_no_pair_twice_and_skips_paraphrases():
    (plain,) = pack().texts(["Are you coming?"], nbest=70)
    with spy(meanings, "_likeness") as likeness:
        (varied,) = pack().texts(["Are you coming?"], nbest=70, varied=True)
    pairs = [(one.letters, other.letters) for (one, other), _ in likeness.call_args_list]
    assert len(set(varied)) == 70 and varied[0] == plain[0] and set(varied) != set(plain)
    assert len(pairs) < 70 * 140


def test_the_next_combination_of_many_sentences_takes_linear_memory():
    scores = [[0.0, -2.0 + (place == 777)] for place in range(1000)]
    with spy(kbest.heapq, "heappush") as push:
        _, (total, indexes) = itertools.islice(kbest.best_combinations(scores), 2)
    assert (total, indexes.index(1), sum(indexes)) == (-1, 777, 1)
    assert sum(len(call.args[1][1]) for call in push.call_args_list) == 1000


def test_a_long_reply_is_cut_to_its_tokens_by_few_trials():
    vocabulary, rng = pack().vocabulary, random.Random(0)
    text = " ".join(rng.choices(["a", "congratulations", "zyxw", "weekend!"], k=60))
    for tokens in (0, 1, 7, 30):
        starts = (text[:end].rstrip() for end in range(len(text), -1, -1))
        longest = next(x for x in starts if len(vocabulary.reply_ids(x)) <= tokens)
        with spy(type(vocabulary), "reply_ids") as encoded:
            assert opening(text, tokens, vocabulary) == longest
        assert encoded.call_count < 100
