"""Templates, the filling of their slots, and the blanking of made-up details."""

import pytest

from fairseq_mmi_nat.placeholders.details import blanked, with_names
from fairseq_mmi_nat.placeholders.filling import Evidence, filled, grounded
from fairseq_mmi_nat.placeholders.offers import Conversation
from fairseq_mmi_nat.placeholders.templates import TemplateFinder, says

BOOKED = "Booked for [DAY] at [TIME]."


def templates_of(pairs):
    finder = TemplateFinder()
    for turn, reply in pairs:
        finder.add(reply, with_names(reply), Conversation([turn]).values)
    return finder.templates()


def rewritten(replies, turn=""):
    templates = templates_of((turn, reply) for reply in replies)
    return {blanked(x, templates.slots(x, with_names(x))) for x in replies}


def test_only_what_differs_becomes_a_slot():
    replies = ["Ask Ann on Friday, within 30 days.", "Ask Bob Lee on Monday, within 30 days."]
    assert rewritten([*replies, "I have 2."]) == {
        "Ask [NAME] on [DAY], within 30 days.",
        "I have 2.",
    }


def test_a_slip_does_not_take_the_firms_name_out_of_a_reply():
    found = rewritten(["Thanks for calling Acme."] * 19 + ["Thanks for calling Acne."])
    assert found == {"Thanks for calling Acme.", "Thanks for calling [NAME]."}


def test_a_value_that_the_customers_brought_up_is_a_slot_though_it_never_differs():
    assert rewritten(["Booked for Friday."] * 3, "Friday, please") == {"Booked for [DAY]."}
    assert rewritten(["Closed on Sunday."] * 3, "Friday, please") == {"Closed on Sunday."}


def test_long_and_short_numbers_share_a_slot():
    assert rewritten([f"It costs {x}." for x in (12, 4821, 99)]) == {"It costs [NUMBER]."}


@pytest.mark.parametrize(
    ("reply", "is_hit"),
    [
        (BOOKED, True),
        ("booked for [DAY] at 19:00!", True),
        ("Booked for Monday at [TIME].", False),
        ("Booked for [TIME] at [DAY].", False),
        ("Cancelled for [DAY] at [TIME].", False),
        ("[NAME]", False),
    ],
)
def test_a_template_hits_unless_it_gives_a_wrong_value(reply, is_hit):
    assert says(reply, "Booked for Friday at 7 pm.") == is_hit


@pytest.mark.parametrize(
    ("turns", "text"),
    [
        (["Friday at 7 pm?", "For whom?", "Me, on friday"], "Booked for friday at 7 pm."),
        (["A table, please"], BOOKED),
        (["Friday at 7 pm", "Ok", "No, Monday"], "Booked for [DAY] at 7 pm."),
        (["Friday at 7 pm", "Ok", "Or tomorrow"], "Booked for [DAY] at 7 pm."),
        (["Friday at 7 pm", "Ok", "Make it 8"], "Booked for Friday at [TIME]."),
        (["Any day but Friday, 7 pm"], "Booked for [DAY] at 7 pm."),
        (["Friday doesn't suit me. After 7 pm?"], BOOKED),
        (["I'm busy on Friday, any other day please"], BOOKED),
        (["Cancel Friday and book the next day"], BOOKED),
        (["Friday please", "Ok", "Make it March 3rd"], BOOKED),
        (["Friday please", "Ok", "ok Sat then"], BOOKED),
        (["Friday at 7 pm", "Ok", "No, that does not work"], BOOKED),
        (["7 pm please", "Ok", "sorry, eight is better"], BOOKED),
        (["Freitag habe ich keine Zeit"], BOOKED),
        (["周五不行"], BOOKED),
        (["Hello", "We are closed on Monday and open at 5 pm.", "A table, please"], BOOKED),
        (["Friday at 7 pm, I don't eat meat"], "Booked for Friday at 7 pm."),
        (["Guten Morgen, am Freitag bitte"], "Booked for Freitag at [TIME]."),
        (["Sorry but I need Friday, 7 pm for about 4 people"], "Booked for Friday at 7 pm."),
        (["On [DAY] at 7 pm"], "Booked for [DAY] at 7 pm."),
    ],
)
def test_a_slot_is_filled_only_where_there_is_no_doubt(turns, text):
    assert filled(BOOKED, Conversation(turns), {}, is_listed=True) == text


def test_a_slot_that_training_never_saw():
    said = Conversation(["I am Ann. Dr. Lee at 7 pm for 4 people, to a@b.org"])
    for reply, text in {
        "Dr. [NAME] has room for [NUMBER].": "Dr. Lee has room for 4.",
        "It is [NUMBER] degrees in [NAME].": None,
        "Open from [TIME] to [TIME], says [OUR BOSS].": None,
        "Sent to [EMAIL].": "Sent to a@b.org.",
    }.items():
        assert filled(reply, said, {}, is_listed=True) == (text or reply)
        assert filled(reply, said, {}, is_listed=False) == reply
    for turn in ("Don't use a@b.org", "My PIN is 4821"):
        assert filled("[EMAIL] or [CODE]", Conversation([turn]), {}, True) == "[EMAIL] or [CODE]"
    assert filled("Ask Dr. [NAME].", said, {}, True, banned=["lee"]) == "Ask Dr. [NAME]."


def test_training_shows_which_slots_take_the_conversations_value():
    pairs = []
    for hour in range(1, 9):
        pairs += [
            (f"At {hour} pm?", f"Booked at {hour} pm."),
            (f"{hour} pm?", f"We close at {hour + 1} pm."),
        ]
        pairs += [(f"I need Dr. Le{'e' * hour}", f"Ask Dr. Le{'e' * hour}.")]
        pairs += [(f"Cancel {hour} pm", f"I have cancelled {hour} pm.")]
        pairs += [(f"I was charged ${hour} twice", f"I refunded ${hour} to you.")]
        pairs += [(f"My order is {hour}4821", f"Order {hour}4821 has left.")]
        pairs += [(f"We are {hour}, thanks", f"A table for {hour} it is.")]
        pairs += [("I am Ann", f"Ask Dr. Le{'e' * hour}.")]
    templates, evidence = templates_of(pairs), Evidence()
    for turn, reply in pairs:
        details = with_names(reply)
        evidence.add(reply, details, templates.slots(reply, details), Conversation([turn]))

    def answer(turn, reply):
        return filled(
            reply, Conversation([turn]), evidence.fills(lambda cue: False), is_listed=True
        )

    assert answer("9 pm?", "Booked at [TIME].") == "Booked at 9 pm."
    assert answer("9 pm?", "Sorry, we close at [TIME].") == "Sorry, we close at [TIME]."
    assert answer("9 pm?", "We shut at [TIME].") == "We shut at [TIME]."
    assert answer("9 pm?", "Reserved and booked at [TIME] now.").endswith("9 pm now.")
    assert answer("Cancel 9 pm", "I have cancelled [TIME].") == "I have cancelled 9 pm."
    assert answer("Cancel 9 pm", "Booked at [TIME].") == "Booked at [TIME]."
    for reply, (right, *others) in {
        "I refunded $[NUMBER] to you.": ["It was $45", "I was charged 45 times", "Send £45 to me"],
        "Order [CODE] has left.": ["order number 123", "My zip is 94110", "I am 12"],
        "A table for [NUMBER] it is.": ["We are 2", "We are 2 adults and 2 children", "I am 2"],
    }.items():
        assert "[" not in answer(right, reply)
        assert [answer(turn, reply) for turn in others] == [reply] * len(others)
    assert answer("Is Dr. Wu in?", "Ask Dr. [NAME].") == "Ask Dr. Wu."
    assert answer("I am Bob", "Ask Dr. [NAME].") == "Ask Dr. [NAME]."


def test_only_details_that_the_conversation_lacks_are_blanked():
    reply = "For four, on Monday at 19:00, for $40. Write to a@b.org, Ann."
    assert grounded(reply, "4 of us, Friday at 7 pm") == (
        "For four, on [DAY] at 19:00, for $[NUMBER]. Write to [EMAIL], Ann."
    )
    assert grounded("I have 12 or 13", "", typed=9) == "I have 12 or [NUMBER]"
