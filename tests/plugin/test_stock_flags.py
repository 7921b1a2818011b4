"""Each of fairseq's generation flags changes the result, is refused, or draws a warning."""

import json
import math
import re
from argparse import Namespace
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.sequence_generator import SequenceGeneratorWithAlignment

import fairseq_mmi_nat
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.chain_lattice import likeliest_lengths
from fairseq_mmi_nat.decoding.fairseq_flags import FairseqGenerationFlags
from fairseq_mmi_nat.decoding.options import SPECS, checked_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.task import MmiTask, MmiTaskConfig
from fairseq_mmi_nat.run.folder import Run

from commands import (
    PLUGIN,
    SMALL,
    best_texts,
    fairseq,
    generate,
    interactive,
    mmi_nat,
    refusal,
    rows,
    scored,
    train,
)
from synthetic import pairs

ROOT = Path(__file__).parents[2]
SOURCES, TARGETS = map(list, zip(*pairs(13, 3), strict=True))
SYSTEMS = {"graph": "dag-mmi", "chain": "nat-fast", "beam": "ar"}
TABLE = {field.name: SPECS[field.name] for field in fields(FairseqGenerationFlags)}
PACKS = ["graph.mmi", "chain.mmi"]
ODD = {"constraints": "ordered", "decoding_format": "vote", "print_alignment": "hard"}


def load(run, system, **flags):
    if system.endswith(".mmi"):
        return fairseq_mmi_nat.load(ROOT / "tests/frozen/packs" / system, **flags)
    return fairseq_mmi_nat.load(run, system, cpu=True, **flags)


def our_warnings(caplog):
    """An earlier test may have left the loggers at a level that also reports progress."""
    ours = (record for record in caplog.records if record.name.startswith("fairseq_mmi_nat"))
    return [record.message for record in ours if record.levelname == "WARNING"]


def lengths(model, **flags):
    return [len(reply.tokens) for group in model.generate(SOURCES, **flags) for reply in group]


def test_the_table_holds_every_flag_of_fairseqs_with_its_default():
    theirs = {field.name: field.default for field in fields(GenerationConfig)}
    del theirs["_name"]
    theirs["max_len_b"] = None  # unset, since a chain has no limit by default
    assert {name: row.default for name, row in TABLE.items()} == theirs


def test_the_manual_shows_the_table():
    section = (ROOT / "docs/fairseq.md").read_text().partition("## Generation flags")[2]
    shown = {}
    for line in re.findall(r"^\| `--.*", section.partition("\n## ")[0], re.MULTILINE):
        flags, *cells = line.strip("| ").split(" | ")
        shown |= dict.fromkeys(re.findall(r"`(--[\w-]+)`", flags), cells[:3])

    def word(cell):
        return "yes" if cell is None else "refused" if cell.refused else "warning"

    assert shown == {
        flag_name(name): [word(getattr(row, kind)) for kind in SYSTEMS]
        for name, row in TABLE.items()
    }


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_flag_that_a_kind_cannot_serve_is_named(frozen_graph, kind, caplog):
    warned = {}
    for name, row in TABLE.items():
        if cell := getattr(row, kind):
            usual = row.default
            value = ODD.get(name) or ("x" if usual is None else usual is False or 2)
            if cell.refused:
                with pytest.raises(UserError, match=flag_name(name)):
                    load(frozen_graph, SYSTEMS[kind], **{name: value})
            else:
                warned[name] = value
    assert len(warned) > 8
    model = load(frozen_graph, SYSTEMS[kind], **warned)
    assert all(f"cannot serve {flag_name(name)}: " in caplog.text for name in warned)
    assert model.generate(SOURCES) == load(frozen_graph, SYSTEMS[kind]).generate(SOURCES)


@pytest.mark.parametrize("system", SYSTEMS.values())
def test_the_usual_commands_draw_no_warning(frozen_graph, system, caplog):
    generate(frozen_graph, system)
    mmi_nat("decode", frozen_graph, "--system", system, stdin="cat\n")
    assert our_warnings(caplog) == []


@pytest.mark.parametrize("system", [*SYSTEMS.values(), "nat-best", *PACKS])
def test_length_limits_hold_for_every_kind(frozen_graph, system):
    model = load(frozen_graph, system, nbest=2)
    usual = lengths(model)
    assert min(usual) < 4 < max(usual)
    assert max(lengths(model, max_len_b=2)) == 2
    assert min(lengths(model, min_len=5)) == 5
    sizes = [len(model.vocabulary.source_ids(source)) for source in SOURCES for _ in range(2)]
    assert lengths(model, match_source_len=True, length_reward=9) == sizes
    if system != "ar":
        cut = lengths(model, max_len_a=0.5, max_len_b=1)
        assert all(length <= size / 2 + 1 for length, size in zip(cut, sizes, strict=True))


def test_a_chain_reaches_a_bound_that_its_length_model_does_not(frozen):
    assert set(lengths(load(frozen, "nat-fast", min_len=60))) == {60}
    log_probs = np.log([[0.1, 0.6, 0.3, 1, 1]]) - [0, 0, 0, np.inf, np.inf]
    for bounds, expected in (((1, 2), [2, 1]), ((3, 5), [3]), ((4, 5), [4])):
        assert likeliest_lengths(log_probs, 3, 0, [bounds]).lengths.tolist() == expected


def test_a_chain_keeps_to_200_tokens_only_when_asked(data, tmp_path):
    shape = ["--arch", "mmi_nat_tiny", *SMALL, "--max-positions", 256, "--backward-models", "none"]
    path, line = train(data, tmp_path, 1, *shape), "cat " * 240
    model = fairseq_mmi_nat.load(path, data=data, cpu=True, verbatim=True)
    assert len(model.generate(line)[0].tokens) > 200
    assert len(model.generate(line, max_len_b=200)[0].tokens) == 200
    asked = fairseq_mmi_nat.load(path, data=data, cpu=True, verbatim=True, max_len_b=200)
    assert len(asked.generate(line)[0].tokens) == 200


def test_a_shift_moves_the_likeliest_lengths():
    log_probs = np.log([[0.4, 0.01, 0.01, 0.01, 0.3, 0.2, 0.01, 0.01, 0.01, 0.01]])
    assert likeliest_lengths(log_probs, 3, 3, [(1, 10)]).lengths.tolist() == [4, 8, 9]


@pytest.mark.parametrize("system", ["nat-fast", "chain.mmi"])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"iter_decode_with_beam": 1}, {"length_beam": 1}),
        ({"iter_decode_with_beam": 9}, {"length_beam": 9}),
        ({"iter_decode_max_iter": 10}, {"refine_passes": 11}),
        ({"beam": 5}, {"search_beam": 5}),
        ({"beam": 1}, {"search_beam": 1}),
    ],
)
def test_fairseqs_nat_flags_are_ours_by_another_name(frozen, system, theirs, ours):
    def resolved(**flags):
        return load(frozen, system, **flags).options()

    assert resolved(**theirs) == resolved(**ours) != resolved()


def test_iterations_warn_where_a_model_cannot_refine(data, tmp_path, caplog):
    path = train(data, tmp_path, 1, "--arch", "mmi_nat_tiny", *SMALL, "--backward-models", "none")
    fairseq_mmi_nat.load(path, data=data, iter_decode_max_iter=0)
    assert our_warnings(caplog) == []
    assert (
        fairseq_mmi_nat.load(path, data=data, iter_decode_max_iter=9).options().refine_passes == 1
    )
    assert "--iter-decode-max-iter: like --refine-passes" in caplog.text


@pytest.mark.parametrize("system", ["dag", "nat", "ar", "ar-mmi", "graph.mmi"])
def test_unnormalized_scores_are_sums(frozen_graph, system):
    plain = {"length_reward": 0, "lenpen": 1} | (
        {} if "ar" in system else {"mmi_lambda": 0, "ngram_weight": 0}
    )
    model = load(frozen_graph, system, unnormalized=True, **plain)
    options = model.options()
    for (reply,) in model.generate(SOURCES):
        part, weight = reply.parts, options.eq3_lambda
        if "ar_forward" in part:
            total = (1 - weight) * part["ar_forward"] + weight * part.get("ar_backward", 0)
        else:
            length = 1 if system == "nat" else options.length_weight
            total = part["forward"] + length * part["length"]
        assert reply.score == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_beam_search_repeats_no_ngram(frozen, size):
    def repeats(**flags):
        found = load(frozen, "ar-mmi", min_len=9, nbest=5, **flags).generate(
            ["cat dog " * 6, "ant"]
        )
        texts = [[token.piece for token in reply.tokens] for group in found for reply in group]
        ngrams = [list(zip(*(x[n:] for n in range(size)), strict=False)) for x in texts]
        assert len(ngrams) == 10
        return sum(len(own) - len(set(own)) for own in ngrams)

    assert repeats() > 0 == repeats(no_repeat_ngram_size=size)


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_the_blocker_bans_what_would_repeat_and_nothing_else(size):
    from fairseq.ngram_repeat_block import NGramRepeatBlock

    torch.manual_seed(size)
    for step in range(9):
        tokens = torch.cat([torch.full((6, 1), 2), torch.randint(4, 6, (6, step))], 1)
        padded = torch.nn.functional.pad(tokens, (0, 5), value=1)
        banned = NGramRepeatBlock(size)(padded, torch.zeros(6, 7), 3, 2, step).isinf()
        for row, own in zip(tokens[:, 1:].tolist(), banned.tolist(), strict=True):
            seen = [row[n : n + size] for n in range(step - size + 1)]
            assert own == [[*row, token][-size:] in seen for token in range(7)]


@pytest.mark.parametrize(("groups", "strength"), [(2, 0.01), (5, 3), (10, 0.5), (10, 30)])
def test_diverse_groups_give_distinct_whole_replies_with_their_own_scores(frozen, groups, strength):
    flags = {"diverse_beam_groups": groups, "diverse_beam_strength": strength}
    model = load(frozen, "ar-mmi", nbest=10, **flags)
    found = model.generate(SOURCES)
    for source, group in zip(SOURCES, found, strict=True):
        pieces = {tuple(token.piece for token in reply.tokens) for reply in group}
        assert len(pieces) == 10 and not any("</s>" in own for own in pieces)
        ids = [list(map(model.tgt_dict.index, (t.piece for t in r.tokens))) for r in group]
        (again,) = model.decoder.rescore(
            [model.vocabulary.source_ids(source)], [ids], model.options()
        )
        assert [r.score for r in group] == pytest.approx([c.score for c in again], abs=1e-4)
    assert strength < 1 or found != load(frozen, "ar-mmi", nbest=10).generate(SOURCES)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--temperature 0", "above 0"),
        ("--max-len-b 0", "allows no reply"),
        ("--min-len 500", "allows no reply"),
        ("--sampling-topk 5", "needs --sampling"),
        ("--sampling --diverse-beam-groups 2", "give one of them"),
        ("--diverse-beam-groups 3", "does not divide --beam 10"),
        ("--beam 900 --diverse-beam-groups 450", "does not divide"),
        ("--score-reference", "use fairseq-generate"),
        ("--lm-path absent.pt --lm-weight 1", "no checkpoint absent.pt"),
        ("--num-shards 2 --shard-id 2", "give 0 to 1"),
    ],
)
def test_what_cannot_work_gets_a_sentence(frozen, flags, cause):
    assert cause in refusal("decode", frozen, "--system", "ar", *flags.split(), stdin="cat\n")


@pytest.mark.parametrize("more", [[], ["--sampling"]])
def test_a_search_that_finds_nothing_says_what_to_loosen(frozen, more, caplog):
    flags = ["--system", "ar", "--no-repeat-ngram-size", 1, "--min-len", 120, *more]
    assert mmi_nat("decode", frozen, *flags, stdin="cat\n") == "\n"
    assert "line 1 gets no reply: loosen the lengths" in caplog.text


@pytest.mark.parametrize("system", SYSTEMS.values())
def test_a_min_len_beyond_a_lines_limit_is_cut(frozen_graph, system, caplog):
    model = load(frozen_graph, system, max_len_a=1, max_len_b=0, min_len=500)
    assert 0 < len(model.generate("cat dog")[0].tokens) <= 3
    assert "--min-len 500 is cut" in caplog.text


@pytest.mark.parametrize(
    "flags",
    [
        *({"nbest": x} for x in ("3", 2.5, [3], math.nan)),
        *({"mmi_lambda": x} for x in ("high", {}, 1j)),
        {"repeats": ["both"]},
        {"ngram_lm": 3},
        {"rerank_sums": "no"},
    ],
)
def test_a_value_of_the_wrong_type_is_named(flags):
    with pytest.raises(UserError, match=flag_name(*flags)):
        load(None, "graph.mmi").generate("cat", **flags)


def test_numbers_and_paths_of_other_types_serve():
    given = {"nbest": np.int64(2), "beam": 3.0, "lenpen": torch.tensor(2.0), "ngram_lm": Path("a")}
    assert list(map(type, checked_flags(given).values())) == [int, int, float, str]


@pytest.mark.parametrize("system", ["ar", "graph.mmi"])
@pytest.mark.parametrize("text", [3, None, b"cat", ["cat", 3], [["cat", 3]], "cat \ud83d"])
def test_what_is_no_text_is_named(frozen, system, text):
    model = load(frozen, system)
    for call in (model.translate, model.generate, lambda x: model.rerank("cat", x)):
        with pytest.raises(UserError, match="not a string|half a character"):
            call(text)


@pytest.mark.parametrize("system", ["dag-mmi", "nat-fast", "dag-best", "ar-mmi"])
def test_references_are_scored_with_their_parts(frozen_graph, system):
    output = generate(frozen_graph, system, "--score-reference", "--max-len-b", 1)
    model = load(frozen_graph, system)
    assert best_texts(output) == TARGETS
    for source, (target, bits), ((parts,),) in zip(
        SOURCES, scored(output), rows(output, "I"), strict=True
    ):
        (reply,) = model.rerank(source, [target])
        printed = {name: float(x) for name, x in (part.split("=") for part in parts.split())}
        assert bits * math.log(2) == pytest.approx(reply.score, abs=1e-3)
        assert len(printed) > 1 and printed == pytest.approx(reply.parts, abs=1e-3)
    with pytest.raises(UserError, match="needs fairseq-generate"):
        interactive(frozen_graph, system, ["cat"], "--score-reference")


@pytest.mark.parametrize("form", ["hard", "soft"])
def test_alignments_are_those_of_fairseqs_generator(frozen, form):
    model = load(frozen, "ar")
    forward = model.backend.ensemble.ar.forward
    theirs = SequenceGeneratorWithAlignment(forward, model.tgt_dict, print_alignment=form)
    printed = rows(generate(frozen, "ar", "--beam", 1, "--print-alignment", form), "A")
    assert len(rows(generate(frozen, "nat-npd", "--print-alignment", form), "A")) == 13
    for source, ((line,),) in zip(SOURCES, printed, strict=True):
        tokens = model.encode(source)[None]
        sample = {"net_input": {"src_tokens": tokens, "src_lengths": tokens.ne(1).sum(1)}}
        expected = np.array(theirs.generate(forward, sample)[0][0]["alignment"], float)
        found = np.array([re.split("[-,]", word) for word in line.split()], float)
        assert found == pytest.approx(expected, abs=1e-4)
    with pytest.raises(UserError, match="AR model's attention"):
        generate(frozen, "nat", "--print-alignment")


def test_a_prefix_and_constraints_are_kept_where_fairseq_reads_them(frozen, caplog):
    short = generate(frozen, "ar-mmi", "--prefix-size", 2, "--temperature", 50, "--beam", 1)
    assert [x.split()[:2] for x in best_texts(short)] == [x.split()[:2] for x in TARGETS]
    (found,) = best_texts(interactive(frozen, "ar-mmi", ["cat dog\tyarn"], "--constraints"))
    assert "yarn" in found and "cannot serve" not in caplog.text
    load(frozen, "ar", prefix_size=2, constraints=True)
    assert "--prefix-size: it reads" in caplog.text and "--constraints: use" in caplog.text


def test_samples_follow_the_seed(frozen):
    flags = ["--sampling", "--temperature", 3, "--beam", 2, "--nbest", 2]

    def decoded(*more):
        return mmi_nat("decode", frozen, "--system", "ar", *flags, *more, stdin="\n".join(SOURCES))

    def generated(*more):
        return best_texts(generate(frozen, "ar", *flags, *more))

    assert decoded("--seed", 3) == decoded("--seed", 3) != decoded("--seed", 4)
    assert generated() == generated() != generated("--no-seed-provided")


@pytest.mark.parametrize("arch", ["mmi_dag_tiny", "mmi_nat_tiny", "mmi_ar_tiny"])
def test_dropout_can_be_retained(data, tmp_path, arch):
    path = train(data, tmp_path, 1, "--arch", arch, *SMALL, "--dropout", 0.3)
    for retained in (False, True):
        model = fairseq_mmi_nat.load(path, data=data, cpu=True, retain_dropout=retained)
        scores = {model.rerank("cat dog", ["cup"])[0].score for _ in range(3)}
        assert len(scores) == (3 if retained else 1)


def test_a_neural_lm_is_fused_in_every_command(run, tmp_path):
    data = run / "data-bin"
    (data / "dict.txt").write_bytes((data / "dict.tgt.txt").read_bytes())
    for split in ("train", "valid"):
        for kind in ("bin", "idx"):
            (data / f"{split}.{kind}").write_bytes((data / f"test.src-tgt.tgt.{kind}").read_bytes())
    shape = "--arch transformer_lm --decoder-layers 1 --decoder-embed-dim 8 --decoder-input-dim 8"
    more = "--decoder-output-dim 8 --task language_modeling --criterion cross_entropy"
    lm = train(data, tmp_path / "lm", 1, *shape.split(), *more.split())
    fused = scored(generate(run, "ar", "--lm-path", lm, "--lm-weight", 0.1))
    assert fused != scored(generate(run, "ar"))
    found = load(run, "ar", lm_path=lm, lm_weight=0.1).generate(SOURCES)
    expected = [bits * math.log(2) for _, bits in fused]
    assert [group[0].score for group in found] == pytest.approx(expected, abs=1e-4)


def test_sacrebleu_scores_with_sacrebleu(frozen):
    assert "BLEU4" in generate(frozen, "nat-fast")
    assert "BLEU = 100.00" in generate(frozen, "nat-fast", "--sacrebleu")


@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize("pack", [False, True])
def test_shards_of_decode_share_the_lines(frozen, pack, batch):
    model, text = ROOT / "tests/frozen/packs/graph.mmi" if pack else frozen, "\n".join(SOURCES)
    whole = mmi_nat("decode", model, stdin=text).splitlines()
    for shard in range(3):
        flags = ["--num-shards", 3, "--shard-id", shard, "--batch-size", batch]
        assert mmi_nat("decode", model, *flags, stdin=text).splitlines() == whole[shard::3]


def test_shards_of_fairseq_generate_share_the_lines(frozen):
    flags = ["--num-shards", 2, "--batch-size", 2, "--shard-id"]
    first, second = (best_texts(generate(frozen, "nat-fast", *flags, n)) for n in range(2))
    assert first and second and sorted(first + second) == sorted(TARGETS)


def test_flags_of_fairseqs_own_commands_draw_a_warning_elsewhere(frozen, caplog):
    mmi_nat("decode", frozen, "--gen-subset", "valid", "--results-path=x", "--lm-weight", 1)
    assert "--gen-subset is left out" in caplog.text and "--results-path is" in caplog.text


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--temperature=2", "--sampling"), ("--unkpen=1", "<unk>"), ("--retain-dropout", "the run")],
)
def test_a_pack_refuses_with_the_tables_remedy(flag, cause):
    assert cause in refusal("decode", ROOT / "tests/frozen/packs/chain.mmi", flag)


def test_tuning_keeps_fairseqs_flags(run):
    mmi_nat(
        "tune",
        run,
        "--system",
        "ar",
        "--lines",
        3,
        "--unnormalized",
        "--print-step",
        "--no-repeat-ngram-size=2",
    )
    flags = json.loads((run / "tuned.json").read_text())["systems"]["ar"]["flags"]
    assert flags == {"lenpen": 0, "rerank_sums": True, "no_repeat_ngram_size": 2}


def test_a_critic_can_be_validated(frozen, caplog):
    def validate(pair):
        overrides = ["--model-overrides", repr({"frozen_pair": str(pair)}), "--batch-size", 8]
        common = [frozen / "data-bin", "--user-dir", PLUGIN, "--task", "mmi", "--cpu", *overrides]
        path = next((frozen / "critic").glob("*.pt"))
        return fairseq("validate", *common, "--path", path, "--log-format", "simple")

    with caplog.at_level("INFO"):
        assert "critic_error" in validate(next((frozen / "ar").glob("*.pt"))) + caplog.text
    with pytest.raises(UserError, match="no checkpoint moved.pt"):
        validate("moved.pt")


@pytest.mark.parametrize("system", ["nat-fast", "dag-mmi", *PACKS])
def test_the_later_of_two_names_wins(frozen_graph, system):
    def beam(model, **flags):
        return model.options(**flags).search_beam

    for given in (4, 5):
        assert beam(load(frozen_graph, system, beam=given, search_beam=32)) == 32
        model = load(frozen_graph, system, search_beam=32, beam=given)
        assert (beam(model), beam(model, search_beam=32), beam(model, beam=3)) == (given, 32, 3)


def test_tuning_stores_a_lattices_beam_under_our_name(run):
    mmi_nat("tune", run, "--system", "nat", "--lines", 2, "--beam", 4)
    flags = json.loads((run / "tuned.json").read_text())["systems"]["nat"]["flags"]
    assert flags["search_beam"] == 4 and "beam" not in flags


def test_validation_takes_its_arguments_as_typed_and_needs_no_hydra_config(frozen):
    cfg = MmiTaskConfig(data=str(frozen / "data-bin"), dataset_impl="mmap", eval_bleu=True)
    task = MmiTask.setup_task(cfg)
    task.load_dataset("test")
    assert len(task.get_batch_iterator(task.dataset("test"), max_sentences=99)) == 1
    typed = Namespace(iter_decode_max_iter=10, iter_decode_with_beam=1)
    options = task.build_generator(load(frozen, "nat").models, typed).options
    assert (options.refine_passes, options.length_beam) == (11, 1)


@pytest.mark.parametrize(
    "flags", ["--beam 30", "--prefix-size 2", "--diverse-beam-groups 10", "--min-len 0"]
)
def test_the_sources_length_is_matched_in_any_beam_search(frozen, flags):
    found = rows(generate(frozen, "ar", "--match-source-len", *flags.split()), "P")
    sizes = list(map(len, Run.open(frozen).sources("test")))
    assert [len(group[0][0].split()) - 1 for group in found] == sizes


def test_constraints_that_cannot_be_met_get_a_sentence(frozen, caplog):
    lines = ["cat\tcup\tegg\that", "cat\tegg"]
    for system in ("ar", "ar-mmi-rl"):
        caplog.clear()
        found = best_texts(interactive(frozen, system, lines, "--constraints", "--max-len-b", 2))
        assert not found[0] and "egg" in found[1]
        assert "line 'cat' gets no reply" in caplog.text


def test_flags_that_meet_no_use_draw_a_warning(frozen, caplog):
    load(frozen, "ar", repeats="block", match_source_len=True, min_len=3)
    assert "--repeats: beam search has no lattice" in caplog.text
    assert "overrides --min-len" in caplog.text
    assert load(frozen, "ar", sampling=True, sampling_topk=1000).translate("cat")
