import json

import pytest

from commands import best_texts, generate, mmi_nat, refusal
from synthetic import WORDS, pairs


def write_orders(path, sentences):
    """Each sentence is a list of clauses, and each clause a list of (text, log-probability)."""
    with path.open("w") as stream:
        for clauses in sentences:
            orders = [[{"text": t, "log_prob": p} for t, p in clause] for clause in clauses]
            print(
                json.dumps({"version": 1, "plans": [{"log_prob": 0, "clauses": orders}]}),
                file=stream,
            )
    return path


def translated(text):
    return " ".join(WORDS[word] for word in text.split())


@pytest.mark.parametrize("weight", [0.0, 0.02, 10.0])
def test_the_best_order_is_by_score_plus_weighted_log_probability(frozen, tmp_path, weight):
    orders = [[(x, -2.0), (" ".join(x.split()[::-1]), -1.0)] for x, _ in pairs(13, 3)]
    side = write_orders(tmp_path / "orders", [[clause] for clause in orders])
    lines = "".join(f"{text}\n" for clause in orders for text, _ in clause)
    alone = mmi_nat("decode", frozen, "--system", "nat-fast", "--json", stdin=lines).splitlines()
    replies = iter(json.loads(line)[0] for line in alone)
    expected = []
    for clause in orders:
        scored = [(next(replies), log_prob) for _, log_prob in clause]
        expected.append(max(scored, key=lambda x: x[0]["score"] + weight * x[1])[0]["text"])
    flags = ["--source-orders", side, "--order-weight", weight, "--batch-size", 5]
    assert best_texts(generate(frozen, "nat-fast", *flags)) == expected


def test_clauses_are_translated_apart_and_composed(frozen, tmp_path):
    side = write_orders(tmp_path / "orders", [[[("cat dog", 0)], [("owl ant", 0)]], [[("", 0)]]])
    flags = ["decode", frozen, "--system", "nat-fast", "--source-orders", side]
    assert mmi_nat(*flags, stdin="ant owl cat dog\n\n") == translated("cat dog owl ant") + "\n\n"
    assert "has 2 sentences and the input 3" in refusal(*flags, stdin="a\nb\nc\n")


def test_tune_moves_the_order_weight(run, tmp_path):
    sentences = [[[(x, -1.0), ("cat dog", -1.5)]] for x, _ in pairs(20, 2)]
    side = write_orders(tmp_path / "orders", sentences)
    assert "-> 100.00" in mmi_nat("tune", run, "--system", "nat", "--source-orders", side)
    flags = json.loads((run / "tuned.json").read_text())["systems"]["nat"]["flags"]
    assert "order_weight" in flags and "source_orders" not in flags
