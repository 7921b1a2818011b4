"""What counts as the same reply."""

from fairseq_mmi_nat.common.writing import reply_key

SAME = [
    [
        "I don't know.",
        "i dont know",
        "I don’t  know!",
        "I donʼt know",
        "i do n't know",
        "I don´t know",
    ],
    ["Yes, please", "yes,please", "YES PLEASE 😊", "Yes please ❤️"],
    ["Café", "cafe\u0301."],
    ["Cafe"],
    ["好的，谢谢。", "好的 谢谢"],
    ["हाँ।", "हाँ"],
    ["है"],
    ["It is 3.5.", "it is 3.5", "it is 3 . 5"],
    ["It is 35", "It is 35!"],
    ["It is 3 5"],
    ["It is 3-5"],
    ["It is -35"],
    ["It is .35"],
    ["It is $35", "it is $ 35."],
    ["It is €35"],
    ["It is 35%", "It is 35 %."],
    ["❤️", "❤", " ❤ "],
    ["☹️"],
    ["👨‍👩‍👧"],
    ["👩‍💻"],
    [":)", ": )"],
    [":("],
    ["?"],
    ["", " "],
]


def test_spellings_share_a_key_and_replies_do_not():
    keys = [{reply_key(text) for text in texts} for texts in SAME]
    assert [key for key in keys if len(key) > 1] == []
    assert len(set().union(*keys)) == len(SAME)
