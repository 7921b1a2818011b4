"""What callers may send. Only the flags named here reach the model, and none takes a file."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from fairseq_mmi_nat.decoding.options import CONSTRAINT_FLAGS, SPECS, Flags
from fairseq_mmi_nat.decoding.requests import Request, as_request
from fairseq_mmi_nat.service import limits

COLDEST = 0.001  # below this a temperature only picks the best, until the division overflows

Text = Annotated[str, Field(max_length=limits.TEXT_CHARACTERS)]
Texts = Annotated[list[Text], Field(min_length=1, max_length=limits.TEXTS)]
Phrase = Annotated[str, Field(min_length=1, max_length=limits.PHRASE_CHARACTERS)]


def _flag(name: str, description: str) -> Any:
    """A number with the range that the flag has everywhere."""
    low, high = SPECS[name].limits
    return Field(None, ge=low, le=high, description=description)


def example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class Body(BaseModel):
    """A JSON object with no unknown name and no value of another type. Null is as if left out."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    UNSERVED: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """Parameters that we know and cannot honour, with their values that ask for nothing."""

    @model_validator(mode="before")
    @classmethod
    def _without_idle_values(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        kept = {}
        for name, value in given.items():
            if name in cls.UNSERVED:
                if value is not None and value not in cls.UNSERVED[name]:
                    raise PydanticCustomError("unserved", "{parameter}", {"parameter": name})
            elif value is not None or name not in cls.model_fields:
                kept[name] = value
        return kept


class Weights(Body):
    """Flags that act on a score. Any that is left out has the server's value."""

    mmi_lambda: float | None = _flag("mmi_lambda", "Weight of the backward term.")
    rerank_lambda: float | None = _flag("rerank_lambda", "The same, for an autoregressive pair.")
    length_reward: float | None = _flag("length_reward", "Added to the forward term per token.")
    min_specificity: float | None = _flag("min_specificity", "Give no reply that tells less.")
    min_confidence: float | None = _flag("min_confidence", "Give no reply that is less sure.")

    def flags(self) -> Flags:
        return self.model_dump(include=set(Weights.model_fields), exclude_none=True)


class Steering(Weights):
    """Those, and constraints on the text."""

    ban_words: list[Phrase] = Field(
        [], max_length=limits.BANNED_PHRASES, description="Added to the server's own."
    )
    require_words: list[Phrase] = Field(
        [], max_length=limits.REQUIRED_PHRASES, description="Added to the server's own."
    )
    prefix: str = Field(
        "", max_length=limits.PREFIX_CHARACTERS, description="Every reply begins with it."
    )

    def request(self, said: Any) -> Request:
        """As a record's, the constraints cannot name a file, nor lift the server's bans."""
        constraints = {name: getattr(self, name) for name in CONSTRAINT_FLAGS}
        return as_request({"source": said, **constraints})


class Search(Steering):
    """Those, and flags of the search."""

    nbest: int | None = Field(None, ge=1, le=limits.REPLIES, description="The most replies.")
    varied: bool | None = Field(None, description="Make them say different things.")
    sampling: bool | None = Field(None, description="Draw them at random.")
    temperature: float | None = Field(None, ge=COLDEST, le=100, description="Of the draw.")
    sampling_topp: float | None = Field(None, gt=0, le=1, description="Share that is drawn from.")
    seed: int | None = Field(None, ge=0, lt=2**62, description="Of the draw.")
    max_len_b: int | None = Field(None, ge=1, le=1000, description="The most tokens of a reply.")

    def flags(self) -> Flags:
        names = Search.model_fields.keys() - CONSTRAINT_FLAGS
        return self.model_dump(include=names, exclude_none=True)


class RepliesBody(Search):
    model_config = example(turns=["I finally got the job!"], nbest=3, varied=True)
    turns: Texts = Field(description="The conversation, oldest first.")


class TranslateBody(Search):
    model_config = example(sentences=["Ein Hund rennt."])
    sentences: Texts = Field(description=f"Times nbest, at most {limits.TRANSLATIONS}.")


class RerankBody(Weights):
    model_config = example(turns=["Where are you from?"], candidates=["No idea.", "From Utah."])
    turns: Texts = Field(description="The conversation, oldest first, or one source.")
    candidates: Texts
