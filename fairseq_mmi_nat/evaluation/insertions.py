"""Things that a translation must carry over: making them up, inserting them, finding them again."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from string import ascii_uppercase

import regex

from fairseq_mmi_nat.common.writing import UNSPACED, WORD_CHARACTER, has_unspaced, is_segmented

_ONSETS = ("b", "br", "d", "dr", "f", "g", "h", "j", "k", "l", "m", "n", "p", "r", "t", "v", "z")
_CODAS = ("", "", "l", "n", "r", "s")
_ENDINGS = ("ski", "ova", "sen", "etti", "escu", "mann", "ez", "ton", "berg", "aki", "ini", "ard")
_ACCENTED = dict(zip("aeiou", "áéíöü", strict=True))
_HOSTS = ("example.com", "example.org", "example.net")
_VARIABLES = ("name", "user", "count", "n", "x", "date", "file_name", "itemCount")
_PLACEHOLDERS = ("{#}", "{{#}}", "${#}", "%(#)d", "%(#)s", "%{#}", "{0}", "%s", "%d", "%1$s")
_TAGS = ("b", "i", "em", "strong", 'a href="/help"', 'span class="note"', 'g id="1"')
_EMOJI = (
    *"😀😂😍🙏🎉🔥🚀👍✅🐶",
    "\u2764\ufe0f",  # these are several characters each
    "👍\U0001f3fd",
    "👩\u200d💻",
    "\U0001f1e8\U0001f1e6",
)
_MOST_TAGGED = 3
_TRIES = 10

# Without a dictionary, the only sure boundaries in a script without spaces are at punctuation,
# at another script, and after the hiragana that end a Japanese word.
_WORD = regex.compile(
    rf"(?V1)[^\s\u3001-\u303f\uff01-\uff65{UNSPACED}]*[{WORD_CHARACTER}--{UNSPACED}]"
    rf"|(?:[{UNSPACED}--\p{{Hiragana}}--\p{{P}}]\p{{M}}*)+[\p{{Hiragana}}\u30fc]*|\p{{Hiragana}}+"
)
# Other scripts may touch a thing, as a Korean particle does.
_LETTER = r"[\p{Latin}\d]"
_THOUSANDS = "[.,'\u2019 \u00a0\u2009\u202f]?"


@dataclass(frozen=True)
class Thing:
    text: str
    patterns: tuple[str, ...]
    """Each must match a translation exactly once."""
    closing: str = ""
    """A tag's other half, which follows some words later."""

    def is_kept(self, translation: str) -> bool:
        found = [[x.start() for x in regex.finditer(y, translation)] for y in self.patterns]
        in_order = not self.closing or found == sorted(found)
        return in_order and all(len(places) == 1 for places in found)


def _whole(pattern: str) -> str:
    """A pattern that matches no part of a longer word, number or address."""
    return rf"(?<!{_LETTER}|\d[.,:]){pattern}(?!{_LETTER}|[.,:]\d)"


def _word(text: str) -> Thing:
    return Thing(text, (_whole(regex.escape(text)),))


def _year(random: Random) -> Thing:
    return _word(str(random.randint(1850, 2049)))


def _price(random: Random) -> Thing:
    """The sign may move to the other side of the amount."""
    thousands, units, cents = random.randint(1, 9), random.randint(100, 999), random.randint(10, 99)
    group, point = random.choice([(",", "."), (".", ",")])
    amount, pattern = f"{units}{point}{cents}", f"{units}[.,]{cents}"
    if random.random() < 0.5:
        amount, pattern = f"{thousands}{group}{amount}", f"{thousands}{_THOUSANDS}{pattern}"
    sign = random.choice("$€£")
    text = f"{sign}{amount}" if point == "." else f"{amount} {sign}"
    return Thing(text, (_whole(pattern), regex.escape(sign)))


def _time(random: Random) -> Thing:
    """Before noon, so that a 12-hour clock has the same digits."""
    hour, minute = random.randint(1, 11), random.randint(10, 59)
    return Thing(f"{hour}:{minute}", (_whole(rf"0?{hour}(?:[:.\uff1a]|\s?h\s?){minute}"),))


def _code(random: Random) -> Thing:
    letters = "".join(random.choices(ascii_uppercase, k=2))
    return _word(f"{letters}{random.choice(['-', ''])}{random.randint(100, 99999)}")


def _number(random: Random) -> Thing:
    return random.choice([_year, _price, _time, _code])(random)


def _stem(random: Random) -> str:
    return "".join(random.choice(part) for part in (_ONSETS, "aeiou", _CODAS) * 2)


def _link(random: Random) -> Thing:
    host, one, other = random.choice(_HOSTS), _stem(random), _stem(random)
    forms = (
        f"https://{host}/{one}/{other}.html",
        f"https://{one}.{host}/{other}?id={random.randint(1, 999)}",
        f"www.{host}/{one}-{other}",
        f"{one}.{other}@{host}",
        f"{one}@{host}",
    )
    return _word(random.choice(forms))


def _tag(random: Random) -> Thing:
    tag = random.choice(_TAGS)
    opening, closing = f"<{tag}>", f"</{tag.split()[0]}>"
    return Thing(opening, (regex.escape(opening), regex.escape(closing)), closing)


def _placeholder(random: Random) -> Thing:
    text = random.choice(_PLACEHOLDERS).replace("#", random.choice(_VARIABLES))
    return Thing(text, (rf"(?<![{{$%]){regex.escape(text)}(?!\}})",))


def _emoji(random: Random) -> Thing:
    text = random.choice(_EMOJI)
    return Thing(text, (regex.escape(text),))


def _name(random: Random) -> Thing:
    stem = _stem(random)
    if random.random() < 0.3:
        stem = regex.sub("[aeiou]", lambda vowel: _ACCENTED[vowel[0]], stem, count=1)
    ending = random.choice(_ENDINGS)
    if stem[-1] in _ACCENTED and ending[0] in _ACCENTED:
        stem += random.choice(_ONSETS)
    return _word((stem + ending).capitalize())


KINDS: dict[str, Callable[[Random], Thing]] = {
    "numbers": _number,
    "links": _link,
    "tags": _tag,
    "placeholders": _placeholder,
    "emoji": _emoji,
    "names": _name,
}


def insert(line: str, kind: str, random: Random) -> tuple[str, Thing] | None:
    """Return the line with a new thing in it, and that thing. None if the line has no place."""
    words = [word.span() for word in _WORD.finditer(line)]
    for _ in range(_TRIES if words else 0):
        thing = KINDS[kind](random)
        text = (_around if thing.closing else _between)(line, words, thing, random)
        if thing.is_kept(text):  # or else the line had such a thing already
            return text, thing
    return None


def _around(line: str, words: list[tuple[int, int]], thing: Thing, random: Random) -> str:
    first = random.randrange(len(words))
    start, end = words[first][0], random.choice(words[first : first + _MOST_TAGGED])[1]
    return line[:start] + thing.text + line[start:end] + thing.closing + line[end:]


def _between(line: str, words: list[tuple[int, int]], thing: Thing, random: Random) -> str:
    """Insert after a word, so that the line still begins and ends as a sentence does."""
    _, place = random.choice(words)
    before, after = line[:place], line[place:]
    is_tight = not is_segmented(line)
    left = "" if is_tight and has_unspaced(before[-1]) else " "
    right = " " if regex.match(WORD_CHARACTER, after) and not has_unspaced(after[0]) else ""
    return before + left + thing.text + right + after
