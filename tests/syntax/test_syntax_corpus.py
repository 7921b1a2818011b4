import pytest
from syntax_fixtures import shape

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax.corpus import parse_links, parse_sentence

CLEAN = "(S (NP (PRP he)) (VP (VBD ran)))"


@pytest.mark.parametrize(
    "brackets",
    [
        *(f"({root} {CLEAN})" for root in ("S1", "ROOT", "TOP", "")),
        f"  {CLEAN}\t",
        "(S(NP(PRP He))(VP(VBD ran)))",
        "(S (NP-SBJ-1 (PRP he)) (VP=2 (VBD ran) (NP (-NONE- *T*-1))))",
    ],
)
def test_parsers_dialects_give_one_tree(brackets):
    assert shape(parse_sentence("he ran", brackets).tree) == "(S (NP (PRP 0)) (VP (VBD 1)))"


@pytest.mark.parametrize(
    ("word", "leaf"),
    [
        *[("(", "-LRB-"), ("-LRB-", "-LRB-"), (":)", ":-RRB-"), ("[", "-LSB-"), ("\\", "\\")],
        *[('"', "``"), ("\u201d", "''"), ("&apos;s", "'s"), ("1/2", "1\\/2")],
        ("cafe\u0301", "caf\u00e9"),
    ],
)
def test_escaped_leaves_match_and_the_word_is_kept(word, leaf):
    sentence = parse_sentence(f"a {word}", f"(X (DT a) (-LRB- {leaf}))")
    assert sentence.words == ("a", word)
    assert shape(sentence.tree) == "(X (DT 0) (-LRB- 1))"


@pytest.mark.parametrize("brackets", ["", " ", "()", "(())", "(S1)", "(S1 ())"])
def test_a_failed_parse_has_no_tree(brackets):
    assert parse_sentence("he ran", brackets).tree is None


def test_words_without_tags_and_roots_with_several_children():
    tree = parse_sentence("a b c", "( (NP a b) (. c))").tree
    assert shape(tree) == "(ROOT (NP (X 0) (X 1)) (. 2))"


@pytest.mark.parametrize(
    ("text", "brackets", "cause"),
    [
        ("he walked", CLEAN, "'ran' where word 2 is 'walked'"),
        ("he ran .", CLEAN, "2 leaves for a sentence of 3"),
        ("", CLEAN, "2 leaves for a sentence of 0"),
        ("he ran", CLEAN[:-1], "not one bracketed tree"),
        ("he ran", "he ran", "not one bracketed tree"),
    ],
)
def test_a_wrong_tree_is_named(text, brackets, cause):
    with pytest.raises(UserError, match=cause):
        parse_sentence(text, brackets)


def test_heads():
    brackets = "(S (NP (DT the) (NN dog) (NN show)) (VP (VBD was) (PP (IN in) (NN town))) (. .))"
    tree = parse_sentence("the dog show was in town .", brackets).tree
    assert [tree.head, tree.children[0].head, tree.children[1].children[1].head] == [3, 2, 4]


def test_links_are_sorted_and_checked():
    assert parse_links(" 1-0\t0-2 1-0 ", 2, 3) == ((0, 2), (1, 0))
    for line, cause in [("2-0", "outside"), ("0-3", "outside"), ("0:1", "'0:1' for a link")]:
        with pytest.raises(UserError, match=cause):
            parse_links(line, 2, 3)
