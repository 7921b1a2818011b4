"""A request in the form of OpenAI's chat completions."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.service import limits
from fairseq_mmi_nat.service.bodies import Body, Phrase, Steering, Text, example

Label = Annotated[Text | None, Field(description="A label of yours. Nothing is stored under it.")]


class Part(Body):
    type: Literal["text"]
    text: Text


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _as_list(stop: Any) -> Any:
    return [stop] if isinstance(stop, str) else stop


class Message(Body):
    UNSERVED = {
        **dict.fromkeys(("name", "audio", "function_call"), ()),
        **dict.fromkeys(("tool_calls", "annotations"), ([],)),
        "parsed": (),  # the client's helpers add it to an answer, which comes back as a message
    }

    role: Literal["user", "assistant", "system", "developer"]
    content: Annotated[
        list[Part], BeforeValidator(_as_parts, json_schema_input_type=Text | list[Part])
    ] = []
    refusal: Text | None = Field(None, description="Marks an earlier turn that got no reply.")

    @field_validator("content")
    @classmethod
    def _within_the_limit(cls, parts: list[Part]) -> list[Part]:
        if sum(len(part.text) for part in parts) > limits.TEXT_CHARACTERS:
            raise ValueError(f"has more than {limits.TEXT_CHARACTERS} characters: shorten it")
        return parts

    @property
    def text(self) -> str:
        return join_text(part.text for part in self.content)


class StreamOptions(Body):
    UNSERVED = {"include_obfuscation": (False,)}
    include_usage: bool = False


class ChatBody(Steering):
    """OpenAI's other parameters are taken only where they ask for nothing, like a penalty of 0."""

    model_config = example(messages=[{"role": "user", "content": "I finally got the job!"}], n=3)
    UNSERVED = {
        **dict.fromkeys(("frequency_penalty", "presence_penalty", "top_logprobs"), (0,)),
        **dict.fromkeys(("logprobs", "store"), (False,)),
        **dict.fromkeys(("logit_bias", "metadata"), ({},)),
        **dict.fromkeys(("tools", "functions"), ([],)),
        **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),
        **dict.fromkeys(("audio", "prediction", "web_search_options", "moderation"), ()),
        **dict.fromkeys(("prompt_cache_options", "prompt_cache_retention"), ()),
        "parallel_tool_calls": (False, True),  # there are no tools
        "response_format": ({"type": "text"},),
        "modalities": (["text"],),
        "service_tier": ("auto", "default"),
        "reasoning_effort": ("none",),
        "verbosity": ("medium",),
    }

    messages: list[Message] = Field(min_length=1, max_length=limits.TEXTS)
    model: Text | None = Field(None, description="Any name means the server's one model.")
    n: int = Field(
        1,
        ge=1,
        le=limits.REPLIES,
        description="The most choices. Unless they are sampled, they differ in meaning.",
    )
    temperature: float | None = Field(None, ge=0, le=2, description="Above 0, it samples.")
    top_p: float | None = Field(None, ge=0, le=1, description="Below 1, it samples.")
    seed: int | None = None
    max_tokens: int | None = Field(None, ge=1, description="A longer reply is cut.")
    max_completion_tokens: int | None = Field(None, ge=1, description="The same.")
    stop: Annotated[
        list[Phrase],
        Field(max_length=limits.STOPS),
        BeforeValidator(_as_list, json_schema_input_type=Phrase | list[Phrase]),
    ] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: Label = None
    safety_identifier: Label = None
    prompt_cache_key: Label = None
