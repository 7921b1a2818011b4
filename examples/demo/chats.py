"""Print small talk from the chitchat-dataset package (BYU, MIT licence) as JSON lines.

Minutes of training cannot teach free conversation, but they can teach stock phrases and when to
say them. So a reply is cut to those of its opening sentences that several chats have.
"""

import json
import re
from collections import Counter
from itertools import pairwise, takewhile

from chitchat_dataset import Dataset

MIN_CHATS = 3
REPLY_WORDS = range(3, 11)
TURN_WORDS = 16


def sentences(turn: list[dict[str, str]]) -> list[str]:
    parts = (part for message in turn for part in re.split(r"(?<=[.!?])\s+", message["text"]))
    return [part for part in parts if words(part)]


def words(sentence: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z]+", sentence.lower()))


def ending(turn: list[str]) -> str:
    """What a reply answers: the last sentences that fit, or the end of a long last one."""
    while len(turn) > 1 and len(" ".join(turn).split()) > TURN_WORDS:
        turn = turn[1:]
    return " ".join(" ".join(turn).split()[-TURN_WORDS:])


chats = [[sentences(turn) for turn in chat["messages"]] for chat in Dataset().values()]
said = Counter(phrase for chat in chats for phrase in {words(s) for turn in chat for s in turn})
for chat in chats:
    for turn, answer in pairwise(chat):
        reply = " ".join(takewhile(lambda sentence: said[words(sentence)] >= MIN_CHATS, answer))
        shouted = re.search("[A-Z]{2}", reply)  # capitals are too rare to learn
        if turn and len(reply.split()) in REPLY_WORDS and not shouted:
            texts = {"user": ending(turn), "assistant": reply}
            print(json.dumps([{"role": role, "content": text} for role, text in texts.items()]))
