"""The chat API, through OpenAI's own client."""

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import fairseq_mmi_nat

from serving import JOB, KEY, said, serving

BEST = "Congratulations, that's wonderful news!"


def client_of(served, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{served.url}/v1", api_key=key, http_client=direct)


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


def ask(client, messages=(), **more):
    given = {"model": "chat", "messages": messages or [said(JOB)]}
    return client.chat.completions.create(**given | more)


def texts(completion):
    return [choice.message.content for choice in completion.choices]


def refused(client, messages=(), **more):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(client, messages, **more)
    assert caught.value.body["message"].startswith(caught.value.param.split(".")[0])
    return caught.value


def test_n_gives_the_varied_replies_and_counts_their_tokens(client, model):
    turn = "Are you coming to dinner on Friday?"
    completion = ask(client, [said(turn)], n=3)
    ChatCompletion.model_validate(completion.to_dict())
    varied = model.respond([turn], nbest=3, varied=True)
    assert texts(completion) == [x.text for x in varied] != model.texts([turn], nbest=3)[0]
    assert [(x.index, x.finish_reason) for x in completion.choices] == list(enumerate(["stop"] * 3))
    read, written = len(model.vocabulary.source_ids(turn)), sum(len(x.tokens) for x in varied)
    assert list(completion.usage.to_dict().values()) == [written, read, read + written]


def test_a_stream_adds_up_to_the_completion(client):
    whole = ask(client, n=3, max_tokens=7)
    given = {"model": "chat", "messages": [said(JOB)], "n": 3, "max_tokens": 7}
    *chunks, last = ask(client, **given, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    assert len({ChatCompletionChunk.model_validate(x.to_dict()).id for x in [*chunks, last]}) == 1
    for choice in whole.choices:
        own = [x for chunk in chunks for x in chunk.choices if x.index == choice.index]
        assert "".join(x.delta.content or "" for x in own) == choice.message.content
        assert [x.finish_reason for x in own] == [None, choice.finish_reason]
    with client.chat.completions.stream(model="chat", messages=[said(JOB)], n=2) as stream:
        final = stream.get_final_completion()
    assert texts(final) == texts(ask(client, n=2)) and final.usage is None
    assert texts(ask(client, [said("Hi"), final.choices[0].message, said(JOB)])) == [BEST]


def test_the_one_model_is_listed_and_answers_to_any_name(client):
    assert [card.id for card in client.models.list()] == ["chat"]
    assert client.models.retrieve("chat").context_turns == 0
    with pytest.raises(openai.NotFoundError, match="only the model 'chat'"):
        client.models.retrieve("gpt-4")
    assert ask(client, model="gpt-4").model == "chat"


def test_content_may_be_text_parts(client):
    parts = [{"type": "text", "text": text} for text in ("I finally got", "the job!")]
    assert texts(ask(client, [said(parts)])) == [BEST]
    picture = {"type": "image_url", "image_url": {"url": "data:,"}}
    assert refused(client, [said([*parts, picture])]).param == "messages[0].content[2].type"
    long = [{"type": "text", "text": "a" * 2001}] * 2
    assert refused(client, [said(long)]).param == "messages[0].content"


@pytest.mark.parametrize(
    ("limits", "text", "end", "tokens"),
    [
        ({"max_tokens": 6}, BEST, "stop", 6),
        ({"max_tokens": 5}, BEST[:-1], "length", 5),
        ({"max_tokens": 9, "max_completion_tokens": 2}, "Congratulations,", "length", 2),
        ({"stop": ","}, "Congratulations", "stop", 1),
        ({"stop": ["!", " wonder"], "max_tokens": 5}, "Congratulations, that's", "stop", 3),
        ({"stop": ["!"], "max_tokens": 1}, "Congratulations", "length", 1),
    ],
)
def test_a_reply_is_cut_with_the_true_reason(client, limits, text, end, tokens):
    completion = ask(client, **limits)
    assert texts(completion) == [text] and completion.choices[0].finish_reason == end
    assert completion.usage.completion_tokens == tokens


def test_temperature_and_top_p_sample_by_the_seed(client, model):
    def drawn(**given):
        return [texts(ask(client, seed=seed, **given))[0] for seed in range(6)]

    def expected(**flags):
        return [model.translate(JOB, sampling=True, seed=seed, **flags) for seed in range(6)]

    assert drawn(temperature=2) == expected(temperature=2) != expected()
    assert drawn(top_p=0.6) == expected(sampling_topp=0.6) != expected()
    for coldest in ({"temperature": 0}, {"temperature": 1e-320}, {"temperature": 2, "top_p": 0}):
        assert set(drawn(**coldest)) == {BEST}
    assert texts(ask(client, seed=-1, temperature=2)) == texts(ask(client, seed=-1, temperature=2))


def test_values_that_ask_for_nothing_are_taken(client):
    idle = {"frequency_penalty": 0, "presence_penalty": 0.0, "tools": [], "tool_choice": "none"}
    idle |= {"response_format": {"type": "text"}, "logit_bias": {}, "top_p": 1, "user": "ann"}
    assert texts(ask(client, **idle)) == [BEST]
    nulls = dict.fromkeys(["n", "stop", "seed", "stream_options", "tools", "audio", "prefix"])
    assert texts(ask(client, extra_body=nulls)) == [BEST]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("tool_choice", "required"),
        ("response_format", {"type": "json_object"}),
        ("logit_bias", {"5": 1}),
        ("frequency_penalty", 0.5),
        ("logprobs", True),
        ("store", True),
        ("tempreture", 1),
        ("n", 11),
        ("n", True),
        ("max_tokens", 0),
        ("stop", list("abcde")),
        ("messages", [said("Hi")] * 101),
        ("messages", [said("Hi"), said("Hello", "assistant")]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client, name, value):
    assert refused(client, extra_body={name: value}).param == name


def test_a_system_message_is_skipped(locked):
    messages = [said("Never congratulate.", "system"), said(JOB)]
    with client_of(locked, KEY) as keyed:
        assert texts(ask(keyed, messages)) == [BEST]
        assert refused(keyed, messages[:1]).param == "messages"


def test_no_reply_is_a_refusal_after_which_the_chat_goes_on(client):
    unsure = {"extra_body": {"min_confidence": 1}, "n": 3}
    (choice,) = ask(client, **unsure).choices
    assert choice.message.content is None and "--min-confidence" in choice.message.refusal
    assert next(ask(client, stream=True, **unsure)).choices[0].delta.refusal
    assert texts(ask(client, [said("My dog died."), choice.message, said(JOB)])) == [BEST]
    assert ask(client, [said(" ")]).choices[0].message.refusal == "there is no text to answer"


@pytest.mark.parametrize(
    ("system", "flag"), [("ar-mmi", "rerank_lambda"), ("nat-mmi", "mmi_lambda")]
)
def test_a_run_is_served_too(frozen, system, flag):
    model = fairseq_mmi_nat.load(frozen, system)
    with serving(model) as served, client_of(served) as client:
        expected = model.texts(["cat dog"], nbest=2, varied=True)[0]
        assert texts(ask(client, [said("cat dog")], n=2)) == expected
        assert ask(client, [said("cat dog")], n=6, temperature=2, seed=1).choices[0].message.content
        assert client.models.retrieve("chat").to_dict()["lambda"]["flag"] == flag
