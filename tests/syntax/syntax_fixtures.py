"""Small trees and pairs for the tests of this folder."""

import random

from fairseq_mmi_nat.syntax.corpus import Pair, Sentence, parse_links, parse_sentence
from fairseq_mmi_nat.syntax.trees import Node, phrase_node, tag_node


def random_tree(rng: random.Random, start: int, end: int, labels=("S", "NP", "VP")) -> Node:
    if end - start == 1 and rng.random() < 0.8:
        return tag_node(rng.choice(["NN", "VB"]), start)
    inner = range(start + 1, end)
    cuts = sorted(rng.sample(inner, rng.randint(1, len(inner)))) if inner else []
    spans = zip([start, *cuts], [*cuts, end], strict=True)
    return phrase_node(rng.choice(labels), [random_tree(rng, *span, labels) for span in spans])


def random_pair(rng: random.Random, length: int) -> Pair:
    """Nearly monotone links, so that some spans are admissible and some are not."""
    source = Sentence(tuple(rng.choices("ab", k=length)), random_tree(rng, 0, length))
    links = {
        (position, min(length - 1, max(0, position + rng.choice([-2, -1, 0, 0, 0, 1]))))
        for position in range(length)
        for _ in range(rng.choice([0, 1, 1, 1, 2]))
    }
    return Pair(source, tuple(rng.choices("xy", k=length)), tuple(sorted(links)))


def make_pair(text: str, brackets: str, target: str, links: str) -> Pair:
    source, words = parse_sentence(text, brackets), tuple(target.split())
    return Pair(source, words, parse_links(links, len(source.words), len(words)))


def shape(node: Node) -> str:
    """Brackets with word positions for leaves."""
    return f"({node.label} {' '.join(map(shape, node.children)) or node.start})"
