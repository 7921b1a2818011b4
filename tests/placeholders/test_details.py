"""Finding details and rare words."""

import random

import pytest

from fairseq_mmi_nat.placeholders import patterns
from fairseq_mmi_nat.placeholders.details import blanked, find_details, redacted, with_names
from fairseq_mmi_nat.placeholders.rare_words import RareWords, words_of

PRIVATE = {
    "EMAIL": [
        *("ann@example.com", "josé@bücher.de", "o'neil+a.b@mail.example.museum", "ANN@X.ORG"),
        *("ann @ example.com", "root@intranet", "ann＠example.jp", "42@example.com"),
    ],
    "LINK": [
        *("https://example.com/a?b=1&c=%20#d", "www.example.shop", "example.com", "foo.it/x7"),
        *("HTTP://EXAMPLE.COM/A", "http://localhost:8080/reset/ab12"),
    ],
    "PHONE": [
        *("+49 (0)30 1234-567", "(412) 555-0199", "412.555.0199", "07700900123", "555-0199"),
        *("+4915112345678", "06 12 34 56 78", "612 345 678", "412\u00a0555\u20110199"),
    ],
    "CARD": ["4111 1111 1111 1111", "4111-1111-1111-1111", "378282246310005"],
    "CODE": [
        *("73914682", "4821", "0042", "4 8 2 1", "12-34-56", "AB12CD", "ORD-2024-0042", "x9k2m7"),
        *("DE89 3704 0044 0532 0130 00", "GB82WEST12345698765432", "192.168.0.1", "٧٣٩١٤٦٨٢"),
        *("4111 1111 1111 1112", "sk_live_4eC39HqLyjWD", "123e4567-e89b-12d3-a456-426614174000"),
    ],
}


@pytest.mark.parametrize(("kind", "text"), [(k, x) for k in PRIVATE for x in PRIVATE[k]])
def test_a_private_detail_becomes_one_placeholder_wherever_it_stands(kind, text):
    for frame in (
        "{}",
        "Use {}.",
        "It is {}, thanks",
        'See "{}" now',
        "我的是{}。好",
        "Hi ¦ {} ¦ ok",
    ):
        assert redacted(frame.format(text)) == frame.format(f"[{kind}]")
        assert redacted(frame.format(f"[{kind}]")) == frame.format(f"[{kind}]")


@pytest.mark.parametrize(
    "text",
    [
        "In 1987 I paid $12000, 12.50 euros, 1,000,000 or 1 000 000 for 1500 m in 1990-1995.",
        "At 7:30 pm on 2024-03-01 or 1.2.2020, my mp3 of covid-19 was 3.14159 long, ok.so it is.",
        "Open 9.30-17.30, de 9h30 à 18h00, 一共1250元. Error code 404.",
        "Thanks.Info: I'm @ work.See?",
        "Meet@5pm. Thanks.It is 24/7, 5-star and 100%.",
    ],
)
def test_other_text_is_not_redacted(text):
    assert redacted(text) == text


def test_a_short_number_is_a_code_after_a_word_that_says_so():
    for text in ("account number {}", "验证码是{}", "the pin is now {}", "Meine PIN lautet {}"):
        assert redacted(text.format(1900)) == text.format("[CODE]")
    assert redacted("pin is 123, PIN: 2000, password is hunter2, not 123") == (
        "pin is [CODE], PIN: [CODE], password is [CODE], not 123"
    )


@pytest.mark.parametrize(
    ("text", "template"),
    [
        ("Friday at 7:30PM, or 10 a.m. on March 3rd", "[DAY] at [TIME], or [TIME] on [DATE]"),
        (
            "It is -2 degrees, 5km from gate B12.",
            "It is [NUMBER] degrees, [NUMBER]km from gate [NUMBER].",
        ),
        ("Sure. I asked Dr. Lee and Ann O'Neil.", "Sure. I asked Dr. [NAME] and [NAME]."),
        ("Ihr Paket kommt am Freitag, Frau Müller.", "Ihr Paket kommt am [DAY], Frau [NAME]."),
        ("One of four may be OK", "One of [NUMBER] may be OK"),
        ("WE ARE OPEN", "WE ARE OPEN"),
        ("you two, le four, twenty, 这周一直", "you two, le four, [NUMBER], 这周一直"),
        ("星期五3个人", "[DAY][NUMBER]个人"),
    ],
)
def test_the_details_of_a_reply(text, template):
    assert blanked(text, with_names(text)) == template


@pytest.mark.parametrize(
    ("one", "same", "other"),
    [
        ("7 pm", "19:00", "7 am"),
        ("four", "4", "14"),
        ("March 3rd", "3 of Mar", "May 3rd"),
        ("FRIDAY", "Friday", "Monday"),
        ("12 am", "0:00", "12 pm"),
    ],
)
def test_spellings_of_one_value(one, same, other):
    one, same, other = (find_details(text)[0].value for text in (one, same, other))
    assert one == same != other


def test_the_quick_test_passes_over_no_detail_and_details_never_overlap():
    rng = random.Random(1)
    words = [*(x for texts in PRIVATE.values() for x in texts), "Lunedì", "TWO", "周五", "[DAY]"]
    words += ["Ann", "it", "pm", "May", *"a.,-@/é猫3", *" " * 20] * 4
    for _ in range(3000):
        text = "".join(rng.choices(words, k=rng.randrange(1, 7)))
        assert patterns.may_hold_details(text) or not patterns.DETAIL.search(text), text
        details = with_names(text)
        assert all(text[x.start : x.end] == x.text != "" for x in details), text
        assert all(a.end <= b.start for a, b in zip(details, details[1:], strict=False)), text


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("Hello, Zed Quux's friend!", "Hello, ⁇ 's friend!"),
        ("HELLO ann, it is [EMAIL]", "HELLO ann, it is [EMAIL]"),
        ("it is [ZED QUUX]", "it is [ ⁇ ]"),
        ("it is 12.50", "it is ⁇"),  # though 12 and 50 are common
        ("Hello Ann Lee", "Hello ⁇"),  # as are Ann and Lee
        ("你好欧阳翀，谢谢", "你好 ⁇ ，谢谢"),
    ],
)
def test_rare_words_are_hidden(text, hidden):
    rare = RareWords(words_of("hello, lee's friend ann, it is 12 or 50. 你好。谢谢。太阳"))
    assert rare.hidden(text) == hidden
    assert RareWords().hidden(text) == text
