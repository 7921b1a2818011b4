"""OpenAI's chat completions, from a model's replies."""

import json
import math
import time
import uuid
from collections.abc import Iterator

from fairseq_mmi_nat.corpora.chats.messages import NOTICES
from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.placeholders.details import PLACEHOLDER
from fairseq_mmi_nat.replies import Model, NoReplies, Reply
from fairseq_mmi_nat.service.answers import Job, Json, replies_to
from fairseq_mmi_nat.service.bodies import COLDEST
from fairseq_mmi_nat.service.chat_body import ChatBody
from fairseq_mmi_nat.service.lengths import opening, tokens_read
from fairseq_mmi_nat.service.refusals import Refusal


def completing(model: Model, body: ChatBody, name: str) -> Job:
    spoken = _spoken(body)
    request = body.request(list(spoken.values()))
    read = tokens_read(request, model.vocabulary, f"messages[{max(spoken)}]", model.splits_lines())
    flags = body.flags() | _search_flags(model, body)

    def complete() -> Json:
        (replies,) = replies_to(model, [request], flags)
        cut = [_cut(reply, body, model.vocabulary) for reply in replies]
        choices = [_choice(place, text, end) for place, (text, _, end) in enumerate(cut)]
        if isinstance(replies, NoReplies):
            choices = [_choice(0, None, "stop", refusal=replies.reason)]
        written = sum(tokens for _, tokens, _ in cut)
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": name,
            "choices": choices,
            "usage": usage | {"total_tokens": read + written},
        }

    return complete


def as_events(completion: Json, with_usage: bool) -> str:
    """A completion as a stream. A reply is chosen whole, so no part of it could come sooner."""
    shared = completion | {"object": "chat.completion.chunk", "usage": None}
    chunks = [
        shared | {"choices": [x]} for choice in completion["choices"] for x in _deltas(choice)
    ]
    if with_usage:
        chunks.append(shared | {"choices": [], "usage": completion["usage"]})
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))


def _deltas(choice: Json) -> Iterator[Json]:
    shared = {"index": choice["index"], "logprobs": None}
    yield shared | {"delta": choice["message"], "finish_reason": None}
    yield shared | {"delta": {}} | {key: choice[key] for key in ("finish_reason", "placeholders")}


def _spoken(body: ChatBody) -> dict[int, Json]:
    """The messages that the model reads, by their places. As in training, a system's is none."""
    spoken = {
        place: {"role": message.role, "content": message.text}
        for place, message in enumerate(body.messages)
        if message.role not in NOTICES
    }
    if not spoken or spoken[max(spoken)]["role"] != "user":
        raise Refusal(
            "messages must end with the user's: to have a reply continued, give it as prefix",
            "messages",
        )
    return spoken


def _search_flags(model: Model, body: ChatBody) -> Flags:
    """Without a temperature or a top_p, the server's own way of choosing holds."""
    temperature, top_p = body.temperature, body.top_p
    flags: Flags = {"nbest": body.n, "seed": None if body.seed is None else body.seed % 2**62}
    if top_p == 0 or (temperature is not None and temperature < COLDEST):
        flags |= {"sampling": False, "temperature": 1, "sampling_topk": -1, "sampling_topp": -1}
    elif temperature is not None or top_p not in (None, 1):
        flags |= {"sampling": True, "temperature": temperature, "sampling_topp": top_p}
    samples = flags.get("sampling", model.options().sampling)
    if samples and model.decoder.capabilities.kind == "beam":
        flags["beam"] = body.n  # or it would return the best of several draws
    return flags | {"varied": body.n > 1 and not samples}


def _cut(reply: Reply, body: ChatBody, vocabulary: Vocabulary) -> tuple[str, int, str]:
    """A reply within max_tokens and before any stop: its text, its tokens and why it ends."""
    most = min(body.max_tokens or math.inf, body.max_completion_tokens or math.inf)
    text = reply.text if len(reply.tokens) <= most else opening(reply.text, int(most), vocabulary)
    end = "stop" if text == reply.text else "length"
    if stops := [text.index(stop) for stop in body.stop if stop in text]:
        text, end = text[: min(stops)], "stop"
    tokens = len(reply.tokens if text == reply.text else vocabulary.reply_ids(text))
    return text, int(min(tokens, most)), end


def _choice(place: int, text: str | None, end: str, refusal: str | None = None) -> Json:
    message = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": place, "message": message, "logprobs": None, "finish_reason": end}
    return choice | {"placeholders": PLACEHOLDER.findall(text or "")}
