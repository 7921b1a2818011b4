"""A made-up help desk, and a BERT of a few weights to read it with."""

import random

THINGS = ["parcel", "refund", "ticket", "password", "invoice", "room"]
ASKING = {
    "Where is my {}?": "Your {} is on its way.",
    "I lost my {}.": "I will send you a new {}.",
    "Please cancel the {}.": "The {} is cancelled now.",
}
OPENINGS = ["", "Hello. ", "Sorry. ", "Good morning. ", "Hi there. "]
ENDINGS = ["", " Thanks.", " It is urgent.", " Can you help?"]
REPLIES = [reply.format(thing) for reply in ASKING.values() for thing in THINGS]


def pairs(count, seed):
    """A third of the sources end in "Yes, please.", which only their first turn explains."""
    rng = random.Random(seed)
    for _ in range(count):
        (turn, reply), thing = rng.choice([*ASKING.items()]), rng.choice(THINGS)
        turn = rng.choice(OPENINGS) + turn.format(thing) + rng.choice(ENDINGS)
        history = " ¦ Shall I look? ¦ Yes, please." * (rng.random() < 1 / 3)
        yield turn + history, reply.format(thing)


def write_corpus(folder):
    folder.mkdir()
    for seed, (split, count) in enumerate({"train": 1200, "valid": 40, "test": 20}.items()):
        for lang, lines in zip(("src", "tgt"), zip(*pairs(count, seed), strict=True), strict=True):
            (folder / f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines))
    return folder


def write_encoder(folder, text=None):
    """Its tokeniser knows two words that the corpus cannot spell."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    text = text or " ".join(map(" ".join, pairs(300, 0)))
    text = text.lower().translate(str.maketrans(".,?¦", "    "))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,?猫犬", *sorted({*text.split()})]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    shape = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 64}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.1}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), **shape, **layers)).save_pretrained(folder)
    return folder
