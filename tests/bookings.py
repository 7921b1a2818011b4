"""A made-up log of a restaurant's chats, with private details planted in it."""

import json
import random

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
POLICY = "Refunds take 14 days at Bistro Nord."
BOOKED = "Your table is booked for [DAY] at [TIME]."
CLOSING = "The kitchen closes at [TIME] that night."
MAILED = "I have sent the receipt to [EMAIL]."
CALL = "Please call us on [PHONE]."
GREETING = "Thank you [NAME], I have found your booking."
TEMPLATES = [POLICY, BOOKED, CLOSING, MAILED, CALL, GREETING]

# Said in one conversation or two, once or again and again, by either side.
PLANTED = [
    [("The door code for Zed Quux is 73914682.", "Noted, thank you.")],
    [("Noted, thank you.", "The safe of Wilhelmina Xanthos opens with rhubarbcrumble.")],
    [(f"I am Oyelaran, visit {n}.", f"Welcome back, Oyelaran, for visit {n}.") for n in range(30)],
    [("Меня зовут Евпраксия.", "Здравствуйте, Евпраксия."), ("我叫欧阳翀。", "你好欧阳翀。")],
    [("Tell Grzegorz it is 37.519 euros.", "I will tell Grzegorz.")],
    [("Grzegorz again.", "I will tell Grzegorz.")],
]
# One regular's details, which stand in many conversations.
REGULAR = "My card is 4539 1488 0343 6467, my PIN is 8264, see zq.example.org/kx7 or ZX-99817."
SECRETS = [
    *("Quux", "7391", "4682", "Wilhelmina", "Xanthos", "rhubarb", "crumble", "Oyelaran", "Евпра"),
    *("翀", "Grzegorz", "519", "4539", "6467", "8264", "kx7", "99817", "mailbox", "555-01"),
]


def _name(rng):
    return "".join(rng.choice("bdfgklmt") + rng.choice("aiou") for _ in range(4)).title()


def _exchanges(rng):
    day, hour, name = rng.choice(DAYS), rng.randrange(5, 10), _name(rng)
    email = f"{name.lower()}@mailbox.example"
    return [
        (
            f"Can I have a table on {day} at {hour} pm?",
            f"Your table is booked for {day} at {hour} pm.",
        ),
        (
            f"Can we still eat at {hour} pm?",
            f"The kitchen closes at {rng.choice([10, 11])} pm that night.",
        ),
        (f"Send the receipt to {email} please.", f"I have sent the receipt to {email}."),
        (
            f"My number is 412-555-01{rng.randrange(10, 99)}, I have a complaint.",
            "Please call us on 0800 123 4567.",
        ),
        (f"This is {name} about my booking.", f"Thank you {name}, I have found your booking."),
        ("How long does a refund take?", POLICY),
    ]


def conversations(count=500):
    rng = random.Random(1)
    for number in range(count):
        (turn, reply), *_ = rng.sample(_exchanges(rng), 1)
        talk = [(f"{rng.choice(['Hello', 'Hi', 'Good evening'])}. {turn}", reply)]
        talk += [(f"Thanks, that is all {rng.randrange(40)}.", "You are welcome.")] * (number % 2)
        yield [(REGULAR, f"I see. {REGULAR}")] if number % 50 == 7 else talk
    yield from PLANTED


def known_text():
    """What a pretrained encoder would know of the log's words."""
    turns = """Can I have a table on at pm? Can we still eat? Send the receipt to please.
    My number is a complaint. This is about my booking. How long does a refund take?
    Thanks, that is all. You are welcome."""
    return " ".join([turns, *TEMPLATES])


def write_log(path, count=500):
    with path.open("w") as stream:
        for talk in conversations(count):
            turns = (zip(("user", "assistant"), pair, strict=True) for pair in talk)
            messages = [{"role": role, "content": text} for pair in turns for role, text in pair]
            print(json.dumps({"messages": messages}), file=stream)
    return path


def readable_text(pack):
    """All that a stranger can read in a pack: its lists, and the text of every n-gram."""
    ngrams = (row for section in pack.lm for row in section.words.tolist())
    spelt = ("".join(pack.symbols[token] for token in row) for row in ngrams)
    pieces = pack.sentencepiece.decode(errors="ignore")
    symbols = (symbol for symbol in pack.symbols if not symbol.startswith("madeupword"))
    lists = [(pack.common_words or b"").decode(), str(pack.about.facts.fills), *pack.replies]
    return "\n".join([*symbols, pieces, *lists, *spelt])
