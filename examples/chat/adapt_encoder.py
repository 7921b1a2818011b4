"""Adapt a sentence encoder to texting, and save it as a folder for `mmi-nat train --encoder`.

A general encoder tells topics apart, but hardly a request from an offer, or good news from bad.
Here it learns which replies suit a turn. Each turn is read once for all its replies, and no reply
is read twice, so on a CPU this is several times cheaper than `--fine-tune-encoder`.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, normalize
from transformers import AutoModel, AutoTokenizer

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.models.pretrained import find_encoder

BATCH = 64
HIDDEN_WIDTH, VECTOR_WIDTH = 512, 128
SCALE = 15.0  # nats for a cosine of 1
HEAD_RATE, ENCODER_RATE = 1e-3, 2.5e-4
RIVALS = 0.1  # the share of the other replies that compete in a batch
PRIOR_WEIGHT = 0.5  # of the log of a reply's count, which the encoder then need not learn


class Matcher(nn.Module):
    """Scores turns against a fixed list of replies, which keep their states from before."""

    def __init__(self, replies: Tensor, counts: Tensor) -> None:
        super().__init__()
        self.replies, self.prior = replies, PRIOR_WEIGHT * counts.log()
        width = replies.size(1)
        self.topic = nn.Linear(width, VECTOR_WIDTH)
        self.sides = nn.ModuleList(
            nn.Sequential(
                nn.Dropout(0.1),
                nn.Linear(width, HIDDEN_WIDTH),
                nn.GELU(),
                nn.Linear(HIDDEN_WIDTH, VECTOR_WIDTH),
            )
            for _ in ("turn", "reply")
        )

    def forward(self, turns: Tensor, suits: Tensor) -> Tensor:
        """The loss, where `suits` [turns, replies] marks the right replies."""
        shown = suits.any(0) | (torch.rand(suits.size(1)) < RIVALS)
        x, y = (
            normalize(side(means) + self.topic(means))
            for side, means in zip(self.sides, (turns, self.replies[shown]), strict=True)
        )
        shares = normalize(suits[:, shown].float(), p=1)
        return cross_entropy(SCALE * x @ y.T + self.prior[shown], shares)


def batches(lengths: Sequence[int], passes: int) -> list[list[int]]:
    """Rows of about one length, which need little padding."""
    made = []
    for _ in range(passes):
        rows = sorted(range(len(lengths)), key=lambda row: lengths[row] + 2 * random.random())
        cut = [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]
        made += random.sample(cut, len(cut))
    return made


def fit(groups: list[dict], steps: list[list[int]], loss: Callable[[list[int]], Tensor]) -> None:
    optimiser = torch.optim.AdamW(groups, fused=True)
    rates = [group["lr"] for group in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rates, len(steps), pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for rows in progress(steps, "adapting", "updates"):
        optimiser.zero_grad()
        loss(rows).backward()
        optimiser.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="its name or folder")
    parser.add_argument("data", type=Path, help="the folder of train.src and train.tgt")
    parser.add_argument("out", type=Path)
    parser.add_argument("--passes", type=int, default=3)
    args = parser.parse_args()
    torch.manual_seed(1)
    random.seed(1)
    folder = find_encoder(args.encoder)
    network, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    network.embeddings.requires_grad_(False)  # or the words that the turns lack would fall behind

    def means(texts: Sequence[str]) -> Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        weights = normalize(tokens.attention_mask.float(), p=1)[..., None]
        return layer_norm((network(**tokens)[0] * weights).sum(1), [network.config.hidden_size])

    answers, columns = defaultdict(list), {}
    sides = (read_lines(args.data / f"train.{lang}") for lang in ("src", "tgt"))
    for turn, reply in zip(*sides, strict=True):
        answers[turn].append(columns.setdefault(reply, len(columns)))
    turns, replies = list(answers), list(columns)
    suits = torch.zeros(len(turns), len(replies), dtype=torch.bool)
    for row, turn in enumerate(turns):
        suits[row, answers[turn]] = True
    with torch.no_grad():
        states = [means(replies[start : start + BATCH]) for start in range(0, len(replies), BATCH)]
    matcher = Matcher(torch.cat(states), suits.sum(0))

    def loss(rows: list[int]) -> Tensor:
        return matcher(means([turns[row] for row in rows]), suits[rows])

    lengths = list(map(len, tokenizer(turns).input_ids))
    heads = {"params": matcher.parameters(), "lr": HEAD_RATE}
    layers = {"params": network.encoder.parameters(), "lr": ENCODER_RATE}
    fit([heads, layers], batches(lengths, args.passes), loss)
    network.save_pretrained(args.out)
    tokenizer.save_pretrained(args.out)


if __name__ == "__main__":
    main()
