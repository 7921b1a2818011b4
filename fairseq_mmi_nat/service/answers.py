"""Our own endpoints' work: replies with their scores, translation and reranking."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import regex
from pydantic import BaseModel, Field

from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.decoding.requests import Request, as_request
from fairseq_mmi_nat.replies import Model, NoReplies, Reply
from fairseq_mmi_nat.service import limits
from fairseq_mmi_nat.service.bodies import RepliesBody, RerankBody, Search, TranslateBody
from fairseq_mmi_nat.service.lengths import check_fits, tokens_read
from fairseq_mmi_nat.service.refusals import Refusal

SENTENCE_ENDS = regex.compile(r"[\p{Sentence_Terminal}\t\n|>]+|$")
Json = dict[str, Any]
Job = Callable[[], Json]
"""The slow part of a request. Making one does the checks, so a refusal does not wait its turn."""


class Answer(BaseModel):
    replies: list[Reply] = Field(description="Best first.")
    reason: str | None = Field(description="Why there is none, if so.")


class Translations(BaseModel):
    texts: list[str] = Field(description="Each sentence's best text, or an empty one.")
    answers: list[Answer]


def replies_to(model: Model, requests: list[Request], flags: Flags) -> list[list[Reply]]:
    """The model gives a blank input a blank reply, which nobody should be offered."""
    return [
        NoReplies("there is no text to answer") if group and not group[0].text.strip() else group
        for group in model.replies(requests, **flags)
    ]


def replying(model: Model, body: RepliesBody) -> Job:
    request, flags = body.request(body.turns), _search_flags(model, body)
    tokens_read(request, model.vocabulary, f"turns[{len(body.turns) - 1}]", model.splits_lines())
    return lambda: _answer(replies_to(model, [request], flags)[0])


def translating(model: Model, body: TranslateBody) -> Job:
    requests, flags = list(map(body.request, body.sentences)), _search_flags(model, body)
    if len(requests) * (body.nbest or 1) > limits.TRANSLATIONS:
        message = f"sentences times nbest is more than {limits.TRANSLATIONS}: ask for fewer"
        raise Refusal(message, "sentences")
    tokens = sum(
        tokens_read(request, model.vocabulary, f"sentences[{place}]", model.splits_lines())
        for place, request in enumerate(requests)
    )
    if tokens * (body.nbest or 1) > (most := limits.TRANSLATIONS * model.vocabulary.longest_source):
        raise Refusal(f"tokens times nbest is more than {most}: send less text", "sentences")

    # Each sentence is a search, and another for each required phrase.
    sentences = sum(len(SENTENCE_ENDS.findall(text)) for text in body.sentences)
    searches = sentences * (body.nbest or 1) * (1 + len(body.require_words or ()))
    if searches > limits.SEARCHES and model.splits_lines():
        raise Refusal(f"that takes over {limits.SEARCHES} searches: send less text", "sentences")

    def translate() -> Json:
        groups = replies_to(model, requests, flags)
        texts = [group[0].text if group else "" for group in groups]
        return {"texts": texts, "answers": list(map(_answer, groups))}

    return translate


def reranking(model: Model, body: RerankBody) -> Job:
    vocabulary = model.vocabulary
    tokens_read(as_request(body.turns), vocabulary, f"turns[{len(body.turns) - 1}]")
    for place, text in enumerate(body.candidates):
        check_fits(len(vocabulary.reply_ids(text)), vocabulary, f"candidates[{place}]")
    return lambda: _answer(model.rerank(body.turns, body.candidates, **body.flags()))


def _search_flags(model: Model, body: Search) -> Flags:
    """Refuse the flags that the decoder would leave out with no more than a warning."""
    flags = body.flags()
    samples = model.options().sampling if body.sampling is None else body.sampling
    if body.sampling_topp and not samples:
        raise Refusal("sampling_topp acts only on sampling: give both", "sampling_topp")
    if body.varied and samples:
        raise Refusal("varied and sampling each choose the replies: give one of them", "varied")
    return flags


def _answer(replies: list[Reply]) -> Json:
    reason = replies.reason if isinstance(replies, NoReplies) else None
    return {"replies": list(map(asdict, replies)), "reason": reason}
