"""The manual's table of limits gives the code's own values."""

import re
from pathlib import Path

from nltk.tree import tree

from fairseq_mmi_nat.backends.onnx import archive
from fairseq_mmi_nat.common.files import LONGEST_LINE
from fairseq_mmi_nat.corpora.chats.content import DEEPEST_CONTENT
from fairseq_mmi_nat.corpora.chats.rows import MOST_LINES_IN_A_CELL
from fairseq_mmi_nat.decoding.constraints import MOST_REQUIRED_TOKENS
from fairseq_mmi_nat.decoding.options import SPECS, WIDEST_SEARCH
from fairseq_mmi_nat.decoding.phrase_lists import MOST_CHARACTERS
from fairseq_mmi_nat.decoding.reply_list import MOST_REPLIES
from fairseq_mmi_nat.decoding.translation.constraints import MOST_TRIALS
from fairseq_mmi_nat.evaluation.options import MAX_EXTRA_PAIRS
from fairseq_mmi_nat.models.config import SIZES, PairConfig
from fairseq_mmi_nat.models.nat import MAX_LENGTH_DIFFERENCE
from fairseq_mmi_nat.search.lm import arpa
from fairseq_mmi_nat.service import limits
from fairseq_mmi_nat.text.markup import DEEPEST

PAGE = Path(__file__).parents[1] / "docs/limits.md"
VALUES = {
    "a line, unless it holds a document": [LONGEST_LINE],
    "a side of an extracted pair": [LONGEST_LINE],
    "a quoted cell between tabs": [MOST_LINES_IN_A_CELL],
    "a message's content": [DEEPEST_CONTENT],
    "a parse tree": [getattr(tree, "MAX_TREE_DEPTH", 500)],  # an older nltk has no limit
    "nested tags to translate": [DEEPEST],
    "a line of an ARPA file": [arpa.LONGEST_LINE],
    "its order": [arpa.HIGHEST_ORDER],
    "a pack, unpacked": [archive.MOST_INFLATION, archive.SPARE_BYTES / 2**20],
    "a model's input": [SIZES["tiny"]["max_positions"] - 1, PairConfig.max_positions - 1, 1],
    "a chain's lengths": [2 * MAX_LENGTH_DIFFERENCE + 1],
    "a sentence's required words": [MOST_REQUIRED_TOKENS],
    "required phrases × a line's sentences": [MOST_TRIALS],
    "beam × tokens of a prefix and required words": [WIDEST_SEARCH],
    "banned or required words": [MOST_CHARACTERS],
    "`--nbest`, `--beam`": [*{SPECS["nbest"].limits[1], SPECS["beam"].limits[1]}],
    "`--search-beam`": [SPECS["search_beam"].limits[1]],
    "a reply set": [MOST_REPLIES],
    "pairs for retrieval, and `--extra-pairs`": [MAX_EXTRA_PAIRS],
    "a body": [limits.BODY_BYTES / 2**10, limits.BODY_SECONDS],
    "messages, sentences or candidates": [limits.TEXTS],
    "a text": [limits.TEXT_CHARACTERS],
    "replies": [limits.REPLIES, limits.TRANSLATIONS],
    "tokens to translate × replies": [limits.TRANSLATIONS],
    "split sentences × replies × (1 + required phrases)": [limits.SEARCHES],
    "banned, required and stop phrases": [
        *(limits.BANNED_PHRASES, limits.REQUIRED_PHRASES, limits.STOPS, limits.PHRASE_CHARACTERS)
    ],
    "a prefix": [limits.PREFIX_CHARACTERS],
    "waiting requests": [limits.QUEUE],
    "connections": [limits.CONNECTIONS],
}


def test_each_number_of_the_table_is_a_constant_of_the_code():
    rows = re.findall(r"^\| (.+?) \| ([^|]*\d[^|]*) \|", PAGE.read_text(), re.MULTILINE)
    shown = {what: re.findall(r"\d+", most.replace(",", "")) for what, most in rows}
    assert {what: list(map(int, numbers)) for what, numbers in shown.items()} == VALUES
