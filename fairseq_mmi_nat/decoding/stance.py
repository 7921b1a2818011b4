"""Which turns ask for a yes or a no, and which replies give one. Both are told by their openings.

English has patterns. Other languages have only their plainest words, and their question marks.
"""

import re
from typing import Literal

import regex

from fairseq_mmi_nat.common.writing import WORD_CHARACTER, composed

Stance = Literal["yes", "no"]
STANCES: tuple[Stance, ...] = ("yes", "no")


def _any(phrases: str) -> str:
    """A pattern for any of these patterns, in which `_` stands for a space."""
    return f"(?:{'|'.join(phrases.split())})"


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("_", " "))


PLAIN_WORDS: dict[Stance, str] = {
    "yes": """yes yeah yep yup sure ja jawohl oui ouais sí sì sim claro certo tak ano evet kyllä
        igen да так ναι نعم כן بله हाँ हां はい うん ええ 是的 对 對 好的 可以 네 예 응 vâng ใช่""",
    "no": """no nope nah nein nee nej nei non não nie ne hayır ei nem нет ні όχι لا לא نه नहीं
        いいえ ううん いや 不 不是 不行 没有 沒有 아니요 아니 không ไม่""",
}
"""Words that answer by themselves. Most count only before a pause: "no sé" is not a no."""

# All patterns read what `_plain` writes: a space after each word, and a comma for each pause.
_PAUSE = "(?=,|$)"
_FILLER = _any(
    "(?:oh|ah|aw+|ugh)(?!_(?:,_)?no_(?:,|$)) um+ uh hm+ well ha(?:ha)? lol ooh actually ,"
)
_REGRET = _any(r"(?:im_)?(?:so_|really_)?sorry (?:im_)?afraid unfortunately sadly thanks_,_but")
_NOT = _any("cant cannot wont dont didnt havent hasnt isnt arent wasnt doesnt couldnt wouldnt not")
_OPEN = _any(
    "know sure certain remember recall decided? wait believe mind blame worry understand say tell "
    "mean complain bad a_problem to_worry agree_more"
)
_SUBJECT = "(?:(?:i|im|we|were|it|its|that|thats|my_[a-z]+)_(?:(?:really|do|am|is|will)_)?)"
_YES = _any(
    "yes yeah? yep yup sure(?!_(?:is|hope)) of_course absolutely definitely certainly gladly "
    "(?:ok|okay|alright|all_right|totally|indeed|deal|please|please_do)(?=_,|_$) will_do you_bet "
    "(?:that_)?sounds_(?:good|great|fun|perfect|lovely|like_a_plan) that_works works_for_me "
    "(?:id_|i_would_|would_)?(?:love|be_happy|be_glad)_(?:to|that) happy_to(?!_hear) count_me_in "
    "go_ahead go_for_it on_it lets_do_it i_think_so i_sure_(?:do|did|am|have|can|will) "
    "(?:im_in|why_not|i_(?:do|did|am|have|can|will|was|would)|it_(?:is|was|does))(?=_,|_$)"
)
_NO = _any(
    "nope nah no_(?:thanks|thank_you|sorry|i|im|ive|its?|not|but|can_do) never(?!_mind) "
    "not_(?:yet|really|quite|now|right_now|today|tonight|tomorrow|this|at_the_moment|for_me)"
    " (?:of_course|absolutely|definitely|certainly|probably|(?:im_)?afraid|id_rather)_not "
    "count_me_out (?:ill_|i_)(?:have_to_)?pass i_dont_think_(?:so|i_can) i_wish_i_could(?!_have) "
    "(?:id_|i_would_|would_)love_to_(?:,_)?but (?:i_|ive_|i_have_)never "
    f"(?:i_|we_)?(?:cant|cannot|wont|havent|have_not)(?!_{_OPEN}_) "
    f"(?:i|im|it|its|we)_(?:(?:do|did|am|is|was)_)?{_NOT}(?=_,|_$) "
    f"{_REGRET}_(?:,_)?(?:but_)?(?:no(?=_,|_$)|nothing|{_SUBJECT}?{_NOT}(?!_{_OPEN}_)"
    "|im_(?:busy|booked|away|out)|id_rather|ill_(?:have_to_)?(?:pass|miss|skip))"
)
_OPENINGS = {  # "Of course not" begins as a yes does, so a no is looked for first
    side: _compiled(f"(?:{_FILLER} )*(?:{more} |{_any(PLAIN_WORDS[side])} {_PAUSE})")
    for side, more in zip(reversed(STANCES), (_NO, _YES), strict=True)
}

_LEAD = _any(
    "hey hi hello oh ok okay so and but also well btw um yo please pls just sorry then now anyway"
)
_AUXILIARY = _any(
    "(?:is|are|was|were|do|does|did|has|have|could|would|should)(?:nt)? am r can cant will wont "
    "shall may"
)
_PERSON = _any("i you u ya we he she they there anyone anybody someone everyone")
_THING = _any("it that this the your ur my our")
_ASKING = _compiled(  # with or without a question mark
    f"(?:{_LEAD} )*(?:"
    f"{_AUXILIARY} {_PERSON} |(?!do |dont |have |may ){_AUXILIARY} {_THING} "
    "|(?:wanna|want to|want me to|want us to|fancy|any chance|up for|ok if) "
    "|how about (?!(?:you|u|yourself|yours) $)"
    "|why (?:dont we|not) |mind (?:if|[a-z]+ing) |(?:i was )?wondering if "
    "|(?:u|you|ya) (?:still )?(?:[a-z]+ing|want|back|free|up|in|ok|okay|there|home|around|"
    "ready|busy|done|awake|wanna|seen|down) )"
)
_WH = _any("(?:what|who|where|when|why|how)(?:s|d|re|ll|ve)? which whose whom wat wyd hbu wbu")
_FOREIGN_WH = _any(
    "wer wen wem wo woher wohin wann warum wieso wie welche[mnrs]? waar wanneer waarom hoe qui "
    "quoi où quand pourquoi comment combien quel(?:le)?s? quest qué quién dónde cuándo cómo "
    "cuál cuánt[oa]s? por_qué quem onde quando qual quanto o_que chi cosa dove perché "
    "что кто где куда когда почему зачем как сколько как(?:ой|ая|ое|ие)"
)
_OPEN_QUESTION = _compiled(
    f"(?:{_LEAD} )*(?:(?:in|on|at|to|for|from|with|by) )?(?:{_WH}|{_FOREIGN_WH}) "
    "|(?:.* )?(?:what|how|where|when|why|who) (?:do|does|did|are|is|would) (?:you|u) "
    f"|was (?:ist|hast|machst|willst|gibt) |(?:{_LEAD} )*(?:you|u|yourself|yours) $"
    "|.*(?:什么|什麼|哪|谁|誰|怎么|怎麼|多少|还是|何|どこ|いつ|どう|なぜ|どれ|뭐|어디|언제|왜|누구)"
)
_CHOICE = re.compile(
    r"\b(?:or|oder|ou|или) (?!(?:no|not|nah|so|what|something|anything|two|nicht|pas|нет) $)"
)
_REQUEST = re.compile(r"(?<!yes )(?<!yes , )\b(?:please|pls|plz) ")
_TRAILING_WH = re.compile(rf"\b{_WH} $")

_APOSTROPHES = re.compile("['\u2019]")
_PAUSES = regex.compile(rf"(?V1)[^\s{WORD_CHARACTER}]+")
_SENTENCE = regex.compile(r"(\S.*?)(?:((?:\p{Sentence_Terminal}(?!\d)|\n)+)|$)", flags=regex.DOTALL)
_QUESTION_MARK = re.compile("[?\uff1f\u061f]")
_OPENING_CHARACTERS, _CLOSING_CHARACTERS = 60, 400


def _plain(text: str) -> str:
    words = _PAUSES.sub(" , ", _APOSTROPHES.sub("", composed(text).lower())).split()
    return " ".join([*words, ""])


def stance(reply: str) -> Stance | None:
    """Whether a reply opens with a yes, with a no, or with neither."""
    opening = _plain(reply[:_OPENING_CHARACTERS])
    return next((side for side, form in _OPENINGS.items() if form.match(opening)), None)


def has_question_mark(text: str) -> bool:
    return _QUESTION_MARK.search(text) is not None


def sentences(text: str) -> list[tuple[str, bool]]:
    """The last sentences that have words, each with whether a question mark ends it."""
    found = _SENTENCE.findall(text[-_CLOSING_CHARACTERS:])
    return [(words, has_question_mark(end)) for words, end in found if any(map(str.isalnum, words))]


def asks_yes_or_no(turn: str) -> bool:
    """Whether a turn ends in a question or a request that a yes or a no would answer.

    One more sentence may follow a question mark, as in "Can you come? It won't take long."
    """
    said = sentences(turn)
    if len(said) > 1 and said[-2][1] and not said[-1][1] and _is_polar(*said[-2]):
        return True
    return bool(said) and _is_polar(*said[-1])


def _is_polar(sentence: str, is_marked: bool) -> bool:
    plain = _plain(sentence)
    clauses = [clause.lstrip() for clause in plain.split(", ") if clause]
    if not clauses or _CHOICE.search("".join(clauses)):
        return False
    for clause in clauses:  # the first that asks anything decides
        if _ASKING.match(clause):
            return True
        if _OPEN_QUESTION.match(clause):
            return False
    return not _TRAILING_WH.search(clauses[-1]) if is_marked else bool(_REQUEST.search(plain))
