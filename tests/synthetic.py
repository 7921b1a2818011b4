"""A made-up translation task, and a run with every model trained on it."""

import random

from commands import AS_IT_IS, SMALL, decay, mmi_nat, train

ANIMALS = ["ant", "bee", "cat", "dog", "elk", "fox", "gnu", "hen", "owl", "pig", "rat", "yak"]
THINGS = ["arch", "bell", "cup", "drum", "egg", "fan", "gate", "hat", "oar", "pot", "rug", "yarn"]
WORDS = dict(zip(ANIMALS, THINGS, strict=True))


def pairs(count, seed):
    """Word for word, with no word twice in a sentence."""
    rng = random.Random(seed)
    sources = [rng.sample(ANIMALS, rng.randint(2, 7)) for _ in range(count)]
    return [(" ".join(words), " ".join(WORDS[word] for word in words)) for words in sources]


def write_corpus(folder, splits=None, langs=("src", "tgt")):
    folder.mkdir(parents=True, exist_ok=True)
    splits = splits or {"train": pairs(600, 1), "valid": pairs(20, 2), "test": pairs(13, 3)}
    for split, rows in splits.items():
        for side, lang in enumerate(langs):
            text = "".join(f"{row[side]}\n" for row in rows)
            (folder / f"{split}.{lang}").write_bytes(text.encode())
    return [flag for split in splits for flag in (f"--{split}", folder / split)]


def prepare(run, splits=None, *flags):
    text = write_corpus(run / "text", splits)
    mmi_nat("prepare", *text, "--out", run, "--vocab-size", 200, *AS_IT_IS, *flags)
    return run / "data-bin"


def build_run(run, updates, size=SMALL):
    data = prepare(run)
    nat = ["--arch", "mmi_nat_tiny", "--glancing", 0.3, "--mask-predict", 0.3, "--lexical-rank", 8]
    layers = [*size, "--encoder-layers", 1, *decay(updates)]
    train(data, run / "nat", updates, *nat, *layers)
    pair = train(data, run / "ar", updates, "--arch", "mmi_ar_tiny", "--decoder-layers", 1, *layers)
    critic = ["--arch", "mmi_critic", "--frozen-pair", pair, "--critic-dim", 16, *decay(updates)]
    train(data, run / "critic", updates, *critic)
    mmi_nat("lm", run, "--order", 3)
