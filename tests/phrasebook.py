"""A small made-up corpus of German and English, with capitals, names, numbers and word order."""

import random

NOUNS = {"Hund": "dog", "Vogel": "bird", "Lehrer": "teacher", "Garten": "garden", "Ball": "ball"}
NOUNS |= {"Apfel": "apple", "Tisch": "table", "Wagen": "car", "Fuß": "foot", "Brief": "letter"}
COLOURS = {"rote": "red", "grüne": "green", "alte": "old", "kleine": "small", "große": "big"}
VERBS = {"sieht": "sees", "sucht": "seeks", "malt": "paints", "kauft": "buys"}
PARTICIPLES = {"gesehen": "seen", "gemalt": "painted", "gekauft": "bought"}
NAMES = ["Tom", "Anna", "Berlin", "Paris", "Eva"]


def _phrase(rng, article, ending):
    if rng.random() < 0.2:
        return [rng.choice(NAMES)] * 2
    noun, colour = rng.choice(list(NOUNS)), rng.choice(list(COLOURS))
    german, english = [article, noun], ["the", NOUNS[noun]]
    if rng.random() < 0.5:
        german.insert(1, colour + ending)
        english.insert(1, COLOURS[colour])
    return " ".join(german), " ".join(english)


def _pair(rng):
    (who, who_en), (what, what_en) = _phrase(rng, "der", ""), _phrase(rng, "den", "n")
    hour = rng.randint(1, 12)
    when, when_en = rng.choice([("", ""), ("", ""), (f" um {hour}", f" at {hour}")])
    if rng.random() < 0.3:
        verb = rng.choice(list(PARTICIPLES))
        pair = (
            f"{who} hat {what}{when} {verb}",
            f"{who_en} has {PARTICIPLES[verb]} {what_en}{when_en}",
        )
    else:
        verb = rng.choice(list(VERBS))
        pair = f"{who} {verb} {what}{when}", f"{who_en} {VERBS[verb]} {what_en}{when_en}"
    stop = rng.choice("....!")
    return tuple(f"{text[0].upper()}{text[1:]}{stop}" for text in pair)


def pairs(count, seed):
    rng = random.Random(seed)
    return [_pair(rng) for _ in range(count)]
