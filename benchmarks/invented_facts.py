"""How often do three suggestions state a number that the conversation lacks?

    python benchmarks/invented_facts.py MODEL PREFIX [--replies FILE] [generation flags]

PREFIX.src and PREFIX.tgt are held-out pairs, as `extract` wrote them. A number is any run of
digits, so the count does not rest on the patterns that decoding itself uses.
"""

import argparse
import re
from pathlib import Path

import fairseq_mmi_nat
from fairseq_mmi_nat.common.files import read_parallel
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.evaluation.hits import hit_statistics
from fairseq_mmi_nat.placeholders.details import blanked, with_names
from fairseq_mmi_nat.placeholders.templates import finder_in, says


def numbers(text: str) -> set[str]:
    return set(re.findall(r"\d+", text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("prefix")
    parser.add_argument("--lines", type=int, help="the first so many (default: all)")
    args, flags = parser.parse_known_args()
    pairs = list(read_parallel(*(Path(f"{args.prefix}.{side}") for side in ("src", "tgt"))))
    sources, truths = zip(*pairs[: args.lines], strict=True)
    model = fairseq_mmi_nat.load(args.model, **parse_flags(flags))
    lists = model.texts(sources, nbest=3, varied=True)

    invented = [
        [text for text in texts if numbers(text) - numbers(source)]
        for source, texts in zip(sources, lists, strict=True)
    ]
    listed = model.options().replies or ()
    find = finder_in(listed)
    unlisted = [[x for x in texts if numbers(x) - numbers(find(x) or "")] for texts in invented]
    print(f"lists with a number that the conversation lacks: {sum(map(bool, invented))}", end=" ")
    print(f"of {len(lists)}; not counting the list's own wording: {sum(map(bool, unlisted))}")
    for name, statistic in hit_statistics(lists, [truths]).items():
        print(f"{name}: {statistic.value():.1%}")
    bare = [[blanked(text, with_names(text)) for text in texts] for texts in lists]
    print(
        f"hit_at_3, whatever the values: {hit_statistics(bare, [truths])['hit_at_3'].value():.1%}"
    )

    # Where a suggestion has the true reply's template, its slots show how well they are filled.
    slots = filled = right = 0
    for texts, truth in zip(lists, truths, strict=True):
        template = find(truth)
        for text in (x for x in texts if template and says(template, x)):
            for blank, ours, theirs in zip(*map(with_names, (template, text, truth)), strict=False):
                slots += blank.is_blank
                filled += blank.is_blank and not ours.is_blank
                right += blank.is_blank and not ours.is_blank and ours.value == theirs.value
    print(f"slots of true templates: {slots}; filled: {filled}; rightly: {right}")


if __name__ == "__main__":
    main()
