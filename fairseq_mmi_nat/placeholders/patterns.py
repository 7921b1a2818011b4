"""How details are written.

These are patterns of our own, since libraries of links and phone numbers ask whether a string is
valid. Here a mistyped or foreign one must be caught too.
"""

import re

import regex

from fairseq_mmi_nat.common.writing import UNSPACED

# Chinese or Thai may touch a detail on either side, so their characters are no part of one.
LETTER = rf"[[\p{{L}}\p{{M}}]--{UNSPACED}]"
ALNUM = rf"[{LETTER}\d]"
END = rf"(?!{ALNUM})"
DASH = r"\-\u2010-\u2013"


def compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.V1)


def _any_of(words: str) -> str:
    return f"(?i-f:{'|'.join(words.split())})"


PLACEHOLDER = r"\[[A-Z]{2,}(?:[_ ][A-Z]+)*\]"

_HOST = rf"(?:[{ALNUM}\-]{{1,63}}+\.){{1,8}}"
EMAIL_ADDRESS = (
    rf"[{ALNUM}_][{ALNUM}._+%'’\-]{{0,63}}+"
    rf"(?:[@＠]{_HOST}{LETTER}{{2,}}+|\s?@\s?{_HOST}[a-z]{{2,}}+|@{LETTER}[{ALNUM}\-]*+)"
)
# Domains that are also words, such as "it" and "so", count only before a path.
_DOMAIN = "com|org|net|edu|gov|info|io|app|dev|co|eu|uk|de|fr|nl|ch|pl|ru|cn|jp|br|au|ca"
_IN_LINK = r"[^\s<>\"\u3001-\u303f\uff01-\uff20]"
_REST = rf"{_IN_LINK}*[{_IN_LINK}--[.,;:!?)\]'’”]]"
WEB_ADDRESS = (
    rf"(?:[A-Za-z]{{2,10}}://|(?i:www)\.|{_HOST}[a-z]{{2,}}/){_REST}"
    rf"|{_HOST}(?:{_DOMAIN}|{_DOMAIN.upper()}){END}(?:[/?:]{_REST})?"
)
IBAN = rf"[A-Za-z]{{2}}\d\d(?: [A-Z\d]{{4}}){{2,7}}(?: [A-Z\d]{{0,2}}\d)?{END}"

_GAP = rf"(?:\s?[/{DASH}]\s?|\)?\s?\(?|\.)"
_NO_SERIAL = rf"(?:19|20)\d\d[{DASH}](?:19|20)\d\d{END}|\d{{1,3}}(?:[\s.]\d{{3}})*[\s.]000{END}"
_DIGITS = (  # in groups: seven or more, or a PIN that is spelt out
    rf"\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?!{ALNUM}|\.\d)"  # a computer's address
    rf"|(?!{_NO_SERIAL}|\d+(?:\.\d\d?)?(?!{_GAP}\d))\+?\(?\d(?:{_GAP}\d){{6,40}}{END}"
    rf"|\+\d{{7,15}}{END}|\d(?:[ {DASH}]\d){{3,5}}{END}|\d\d(?:[ {DASH}]\d\d){{2}}{END}"
)

_DAY_OF_MONTH, _MONTH_NUMBER = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_ORDINAL = rf"{_DAY_OF_MONTH}(?:st|nd|rd|th)?"
_MONTH = _any_of(
    "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? "
    "sep(?:t|tember)? oct(?:ober)? nov(?:ember)? dec(?:ember)?"
)
_YEAR = r"(?:19|20)\d\d"
_DATE = (
    rf"(?:{_YEAR}[./\-]{_MONTH_NUMBER}[./\-]{_DAY_OF_MONTH}"
    rf"|{_DAY_OF_MONTH}[./\-]{_DAY_OF_MONTH}[./\-]{_YEAR}"
    rf"|{_DAY_OF_MONTH}/{_DAY_OF_MONTH}/\d\d"
    rf"|(?:{_MONTH}\.? {_ORDINAL}|{_ORDINAL} (?:of |(?!may)){_MONTH})(?:,? {_YEAR}(?!-\d))?){END}"
)
_HOUR = r"(?:[01]?\d|2[0-4])"
_DOTTED = rf"{_HOUR}\.[0-5]\d"  # a time only in a range, and otherwise a price
_HALF = rf"(?i:[ap]\.m\.|[ap]\.?m{END})"
_TIME = (
    rf"{_HOUR}(?:[:.][0-5]\d)?\s?(?:{_HALF}|(?i:o['’]? ?clock|uhr){END})"
    rf"|{_HOUR}(?:(?::[0-5]\d){{1,2}}|h[0-5]\d){END}"
    rf"|{_DOTTED}(?= ?[{DASH}] ?{_DOTTED}{END})|(?<={_DOTTED} ?[{DASH}] ?){_DOTTED}{END}"
)
CLOCK = compiled(r"(?<hour>\d+)(?:[:.h](?<minute>\d\d))?\s?(?<half>[ap])?.*")

_WEEKDAYS = """
    monday tuesday wednesday thursday friday saturday sunday
    montag dienstag mittwoch donnerstag freitag samstag sonntag
    lundi mardi mercredi jeudi vendredi samedi dimanche
    lunes martes miércoles jueves viernes sábado domingo
    lunedì martedì mercoledì giovedì venerdì sabato domenica
    maandag dinsdag woensdag donderdag vrijdag zaterdag zondag
"""
_UNSPACED_DAYS = "(?:星期|周)(?:一(?![直起些样共定般下])|[二三四五六日天])|[月火水木金土日]曜日"

# "One" is left out, as it is more often a pronoun.
_COUNTING = """
    two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred
    thousand
"""
_VALUES = (*range(2, 20), *range(20, 101, 10), 1000)
NUMBER_WORDS = dict(zip(_COUNTING.split(), map(str, _VALUES), strict=True))
_NO_COUNT = r"(?i:\byou (?=two\b)|\b(?:le|du|au|un) (?=four\b))"  # the second is a French oven

_INSIDE = rf"(?:[_{DASH}]|(?<=\d)[.,](?=\d))"
_TOKEN = (  # a word that has a digit
    rf"(?:(?<!\S)[\-\u2212](?=\d))?(?:{LETTER}{{1,40}}+{_INSIDE}?){{0,4}}"
    rf"\d{ALNUM}*+(?:{_INSIDE}{ALNUM}++)*+"
)

DETAIL = compiled(
    rf"(?<blank>{PLACEHOLDER})|(?<DAY>{_UNSPACED_DAYS})|(?<!{ALNUM})(?=[{ALNUM}_+(\-\u2212])(?:"
    rf"(?<EMAIL>{EMAIL_ADDRESS})|(?<LINK>{WEB_ADDRESS})|(?<CODE>{IBAN})|(?<DATE>{_DATE})|(?<TIME>{_TIME})"
    rf"|(?<digits>{_DIGITS})|(?<token>{_TOKEN})"
    rf"|(?<DAY>{_any_of(_WEEKDAYS)}){END}"
    rf"|(?<!{_NO_COUNT})(?<NUMBER>{_any_of(_COUNTING)}){END})"
)
"""Where several kinds fit, the first one holds."""

_SIGNS = re.compile(r"[\d@＠\[期周曜]|\.\w|://")
_WORDS = frozenset(f"{_WEEKDAYS} {_COUNTING}".split())


def may_hold_details(text: str) -> bool:
    """A far quicker test than `DETAIL`, which most turns fail."""
    return bool(_SIGNS.search(text)) or not _WORDS.isdisjoint(
        re.findall(r"[a-zà-ÿ]+", text.lower())
    )


_SECRETS = rf"\b{_any_of('pin cvv cvc otp password passcode passwort kennwort')}|密码|验证码"
_CODES = r"(?i:(?<!error |status )\bcode|\b(?:account|order|ref|reference) (?:number|no\.?|id))"
_LINKING = _any_of("number code is ist was now lautet")
_IS = rf"(?:['’]s)?(?: {_LINKING}){{0,3}}[\s:：=#\"'“‘是]*$"
SECRET_CUE = compiled(rf"(?:{_SECRETS}){_IS}")
CODE_CUE = compiled(rf"(?:{_SECRETS}|{_CODES}){_IS}")
_MONEY = rf"\s?(?:[\p{{Sc}}%元块円]|{_any_of('dollars? euros? pounds? usd eur gbp')}{END})"
AMOUNT = compiled(
    r"(?<=\p{Sc}\s?)\d+(?:[.,]\d+)*"
    rf"|[\-\u2212]?(?:\d+(?:[.,]\d+)*(?={_MONEY})|\d{{1,6}}(?:[.,]\d{{1,3}})++|\d\.\d++"
    rf"|\d{{1,3}}(?:[{DASH}]\d{{1,3}})?|{_YEAR}(?:[{DASH}]{_YEAR})?|[1-9]\d{{1,3}}00)"
    rf"(?:st|nd|rd|th)?(?=(?:{_INSIDE}?{LETTER}++)*+(?!{_INSIDE}?\d))"
)
"""A quantity, without a unit that may follow. Other numbers of four digits or more are codes."""
LABEL = compiled(r"\p{Lu}\d{1,3}")  # of a gate or a seat
NUMBERED_WORD = compiled(rf"{LETTER}+{_INSIDE}?\d\d?|{ALNUM}{{1,4}}")

TITLE = rf"{_any_of('mr mrs ms miss dr prof herrn? frau mme sra?')}{END}"
_NAME = rf"(?<!{ALNUM})(?!{TITLE}|(?:I|OK){END})\p{{Lu}}{LETTER}*+(?:['’]\p{{Lu}}{LETTER}++)?"
_OPENING = rf"(?:^|[.!?…:¦\n])[^{ALNUM}\0.!?…]{{0,9}}"
CAPITALISED = compiled(rf"(?=\p{{Lu}})(?:(?<!{_OPENING})|(?<=\b{TITLE}\. )){_NAME}")
ADDRESSED = compiled(rf"(?=\p{{Lu}})(?<=\b(?:{TITLE}\.?|Hallo|Liebe|Lieber) ){_NAME}")
GERMAN = compiled(
    rf"\b{_any_of('der das den dem ein eine[nmr]? und ist sind wir ich sie ihre?[nmr]? nicht')}\b"
    rf"|\b{_any_of('für mit zum zur auf vielen guten schönen keine?[nm]? bitte danke')}\b"
)
