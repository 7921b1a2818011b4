"""Telling the language of a column, a field or a translation unit from its name."""

import re
from functools import lru_cache
from typing import NamedTuple

_LANGUAGES = """
    af afr afrikaans; ar ara arabic العربية; bg bul bulgarian български; bn ben bengali bangla;
    ca cat catalan català; cs ces cze czech čeština; cy cym wel welsh cymraeg; da dan danish dansk;
    de deu ger german deutsch allemand alemán; el ell gre greek ελληνικά;
    en eng english englisch anglais inglés inglese inglês 英语 英文 英語 영어;
    es spa spanish español spanisch espagnol; et est estonian eesti; eu eus baq basque euskara;
    fa fas per persian farsi فارسی; fi fin finnish suomi; ga gle irish gaeilge;
    fr fra fre french français französisch francés; gu guj gujarati; he heb hebrew עברית;
    hi hin hindi हिन्दी; hr hrv croatian hrvatski; hu hun hungarian magyar; id ind indonesian;
    is isl ice icelandic íslenska; it ita italian italiano italienisch; ja jpn jp japanese 日本語;
    ko kor korean 한국어; lt lit lithuanian lietuvių; lv lav latvian latviešu; ml mal malayalam;
    mr mar marathi; ms msa may malay melayu; mt mlt maltese malti; ne nep nepali;
    nl nld dut dutch nederlands; no nb nor nob norwegian norsk; pl pol polish polski;
    pt por portuguese português; ro ron rum romanian română; ru rus russian русский russisch;
    sk slk slo slovak slovenčina; sl slv slovenian slovene slovenščina; sr srp serbian српски;
    sv swe swedish svenska; sw swa swahili kiswahili; ta tam tamil; te tel telugu; th tha thai ไทย;
    tl fil tgl tagalog filipino; tr tur turkish türkçe; uk ukr ukrainian українська; ur urd urdu;
    vi vie vietnamese; zh zho chi cmn chinese mandarin 中文 汉语
"""
_CODES = {name: row.split()[0] for row in _LANGUAGES.split(";") for name in row.split()}
_FILLERS = {
    *("text", "sentence", "sentences", "translation", "source", "target", "src", "tgt"),
    *("original", "word", "words", "phrase", "segment"),
}


class Language(NamedTuple):
    code: str
    variety: tuple[str, ...]
    """A region or a script, if the name has one."""


def _parsed(name: str) -> Language:
    words = re.split(r"[\s_()/.:,-]+", name.casefold())
    first, *variety = [word for word in words if word and word not in _FILLERS] or [name]
    return Language(_CODES.get(first, first), tuple(variety))


@lru_cache(maxsize=1024)
def language_of(name: str) -> str | None:
    """The code for a name such as `German`, `deu`, `de-AT` or `text_de`, if it is a known one."""
    # Other words may only be a region or a script, as in "en_US" and "English (United States)".
    language = _parsed(name.partition("(")[0].strip() or name)
    is_tag = all(
        re.search(f"[-_]{word}", name.casefold()) for word in map(re.escape, language.variety)
    )
    is_tag &= all(len(word) in (2, 4) for word in language.variety)
    return language.code if language.code in _CODES and is_tag else None


@lru_cache(maxsize=1024)
def name_for(language: str, names: tuple[str, ...]) -> str | None:
    """Choose among `names`. `pt` takes any Portuguese, and `pt-BR` takes `pt` but not `pt-PT`."""
    wanted = _parsed(language)
    same = [name for name in names if _parsed(name).code == wanted.code]
    exact = (name for name in same if _parsed(name) == wanted)
    near = (name for name in same if not (wanted.variety and _parsed(name).variety))
    return next(exact, None) or next(near, None)
