"""A graph over a pretrained encoder, and the contrastive backward model."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.models.pretrained import PretrainedEncoder
from fairseq_mmi_nat.models.state_cache import StateCache

import desk
import toys
from commands import SMALL, assert_same, mmi_nat, refusal, train

TEXTS = ["Where is my parcel? It is urgent.", "Yes, please.", "猫", ""]
TURNS = ["I lost my room. ¦ Hello. ¦ Shall I look? ¦ Yes, please.", "Where is my 犬?", "Hi"]
GRAPH = ["--arch", "mmi_dag_tiny", *SMALL, "--vertices-per-token", 0, "--extra-vertices", 20]
GRAPH += ["--encoder-layers", 1, "--decoder-layers", 1, "--backward-models", "contrastive"]
GRAPH += ["--contrastive-pairs", 8]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return desk.write_encoder(tmp_path_factory.mktemp("bert"))


def states_by_transformers(folder, text):
    from transformers import AutoModel, AutoTokenizer

    inputs = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0].detach()


@pytest.mark.parametrize("fine_tuned", [False, True])
def test_the_states_are_those_that_transformers_gives_each_text_alone(bert, fine_tuned):
    encoder = PretrainedEncoder.named(str(bert), fine_tuned, 64).train()
    for text, states in zip(TEXTS, encoder(TEXTS), strict=True):
        torch.testing.assert_close(states, states_by_transformers(bert, text))
    assert len(encoder(["yes " * 500])[0]) == 62


def test_cached_states_are_computed_once_and_stay_within_the_limit(bert, tmp_path, caplog):
    encoder = PretrainedEncoder.named(str(bert), False, 64)
    encoder.stored = StateCache(tmp_path / "states", 32, 1)
    first = encoder(TEXTS)
    encoder.network.get_input_embeddings().weight.zero_()
    encoder.stored = StateCache(tmp_path / "states", 32, 1)
    assert all(map(torch.equal, encoder(TEXTS), first))
    for number in range(8):
        encoder.stored.write({str(number): torch.ones(3000, 32).half()})
    assert (tmp_path / "states").stat().st_size <= 1e6 and caplog.text.count("is full") == 1
    assert encoder.stored.missing("07") == {"7"} and len(encoder(["new"])[0]) == 3
    (none := StateCache(tmp_path / "none", 32, 0)).write({"a": torch.ones(3000, 32).half()})
    assert none.missing("a") == {"a"}
    assert encoder.digest() == encoder.half().float().digest()
    (tmp_path / "damaged").write_text("not a database" * 99)
    with pytest.raises(UserError, match="delete it"):
        StateCache(tmp_path / "damaged", 32, 1)


def configured(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))
        (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "pickle"),
        (lambda x: (x / "model.safetensors").write_text("cut"), "damaged"),
        (lambda x: [path.unlink() for path in x.glob("tokenizer*")], "tokeniser|lacks a file"),
        (configured(model_type="gpt2"), "no plain text encoder"),
        (configured(num_hidden_layers=2), "lacks some of its weights"),
        (configured(model_type="own", auto_map={"AutoConfig": "own.Own"}), "code of its own"),
    ],
)
def test_an_unsuitable_model_gets_one_sentence(bert, tmp_path, change, cause):
    change(folder := shutil.copytree(bert, tmp_path / "model"))
    with pytest.raises(UserError, match=cause):
        PretrainedEncoder.named(str(folder), False, 64)
    assert not (folder / "ran").exists()


def test_train_refuses_before_any_work(bert, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    command = ["train", "--data", desk.write_corpus(tmp_path / "data"), "--out", tmp_path / "run"]
    assert "check its name and the network" in refusal(*command, "--encoder", "some/model")
    assert "for a graph" in refusal(*command, "--encoder", bert, "--systems", "ar")
    assert "give --encoder" in refusal(*command, "--fine-tune-encoder")
    assert "--init keeps" in refusal(*command, "--encoder", bert, "--init", tmp_path)
    planned = mmi_nat(*command, "--encoder", bert, "--kind", "dialogue", "--dry-run")
    assert "--backward-models=contrastive" in planned and "--metric hits" in planned
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "'.[pretrained]'" in refusal(*command, "--encoder", bert)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", ["frozen", "fine-tuned", "no encoder"])
def test_training_resumes_decodes_and_packs_without_the_download(
    bert, frozen_encoder, tmp_path, kind
):
    run = shutil.copytree(frozen_encoder, tmp_path / "run", ignore=lambda *_: ["dag", "tuned.json"])
    flags = [*GRAPH, "--optimizer", "muon", "--disable-validation"]
    folder = shutil.copytree(bert, tmp_path / "bert")
    flags += [] if kind == "no encoder" else ["--pretrained-encoder", folder]
    flags += {"fine-tuned": ["--fine-tune-encoder"], "frozen": ["--cpu-autocast"]}.get(kind, [])
    train(run / "data-bin", run / "dag", 2, *flags)
    shutil.rmtree(folder)
    state = read_checkpoint(train(run / "data-bin", run / "dag", 4, *flags))
    assert state["optimizer_history"][-1]["num_updates"] == 4
    assert len([*run.glob("dag/states-*.sqlite")]) == (kind == "frozen")

    model = fairseq_mmi_nat.load(run)
    if reader := model.models[0].forward_model.reader:
        change = reader.encoder(TEXTS)[0] - states_by_transformers(bert, TEXTS[0])
        assert (change.abs().max() > 1e-4) == (kind == "fine-tuned") and change.abs().max() < 0.2
    mmi_nat("pack", run, "--out", tmp_path / "a.mmi", "--precision", "fp32", "--lines", 0)
    pack = fairseq_mmi_nat.load(tmp_path / "a.mmi")
    for turn in TURNS:
        found, expected = (x.rerank(turn, [*desk.REPLIES[:4], "猫."]) for x in (pack, model))
        assert_same(*([(x.text, x.score) for x in replies] for replies in (found, expected)))


def test_weights_for_the_contrastive_model_are_not_given_to_another(
    frozen_encoder, tmp_path, caplog
):
    assert fairseq_mmi_nat.load(frozen_encoder).options().calibration
    run = shutil.copytree(frozen_encoder, tmp_path / "run")
    mmi_nat("counts", run)
    options = fairseq_mmi_nat.load(run, backward_model="counts").options()
    assert (options.mmi_lambda, options.length_reward, options.lenpen) == (0.1, 0, 1)
    assert "another kind of --backward-model" in caplog.text
    (run / "tuned.json").unlink()
    assert fairseq_mmi_nat.load(run).options().mmi_lambda == 0.7


def test_the_encoder_reads_what_the_dictionary_cannot_spell(frozen_encoder):
    model = fairseq_mmi_nat.load(frozen_encoder)
    cat, dog = (f"I lost my {animal}" for animal in "猫犬")
    assert model.vocabulary.source_ids(cat) == model.vocabulary.source_ids(dog)
    one, other = (x[0].parts for x in model.rerank_all([cat, dog], [desk.REPLIES[:1]] * 2))
    assert one["gain"] != other["gain"] and one["forward"] != other["forward"]


def test_a_reply_does_not_depend_on_its_batch_but_on_its_history(frozen_encoder):
    model = fairseq_mmi_nat.load(frozen_encoder)
    together = [(group[0].text, group[0].score) for group in model.generate(TURNS)]
    assert_same(together, [(x.text, x.score) for turn in TURNS for x in model.generate(turn)])
    for thing in ("room", "parcel"):
        turns = [f"I lost my {thing}.", "Shall I look?", "Yes, please."]
        assert thing in model.respond(turns, replies=desk.REPLIES)[0].text


def test_the_contrastive_score_learns_the_pmi():
    joint = np.array([[8, 1, 3], [2, 4, 1], [1, 1, 1]]) / 22
    rng = np.random.default_rng(0)
    x, y = divmod(rng.choice(9, 20_000, p=joint.ravel()), 3)
    model = toys.dag_pair(6, backward_models="contrastive", contrastive_pairs=96).contrastive
    model.shards = [tuple(torch.tensor([[n, 2] for n in side]) for side in (x + 4, y + 7))]
    model.heads.dropout.p = 0
    optimiser, batch = torch.optim.Adam(model.parameters(), 3e-4), toys.sentences([4])
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 120)
    for _ in range(120):
        optimiser.zero_grad()
        model.train().loss(batch, batch, 0).loss.backward()
        optimiser.step(), schedule.step()
    scores = model.eval().turn_vectors([[4], [5], [6]]) @ model.reply_vectors([[7], [8], [9]]).T
    pmi = np.log(joint / joint.sum(1, keepdims=True) / joint.sum(0))
    np.testing.assert_allclose(scores.detach(), pmi, atol=0.15)


def test_a_chain_takes_no_contrastive_model():
    with pytest.raises(UserError, match="for a graph"):
        toys.nat_pair(backward_models="contrastive")
