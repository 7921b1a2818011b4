"""The endpoints."""

import time
from dataclasses import dataclass, field

from fastapi import APIRouter, FastAPI, Response, Security
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic_core import to_json

from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.service import answers, chat, limits, page
from fairseq_mmi_nat.service.answers import Answer, Json, Translations
from fairseq_mmi_nat.service.bodies import RepliesBody, RerankBody, TranslateBody
from fairseq_mmi_nat.service.chat_body import ChatBody
from fairseq_mmi_nat.service.guard import SWAGGER_FILES, Guard
from fairseq_mmi_nat.service.refusals import HANDLERS, Failure, Refusal
from fairseq_mmi_nat.service.worker import Worker

ABOUT = (
    f"A body is JSON of at most {limits.BODY_BYTES:,} bytes (else 413), and at most "
    f"{limits.QUEUE} requests wait for the model (else 429). The schemas give the other limits "
    "(else 400)."
)


@dataclass(frozen=True)
class Settings:
    name: str  # of the model, in every answer
    version: str
    key: str | None = field(default=None, repr=False)


def make_app(model: Model, settings: Settings) -> FastAPI:
    app = FastAPIOffline(
        title="mmi-nat",
        version=settings.version,
        description=ABOUT,
        redoc_url=None,
        static_url=SWAGGER_FILES,
        swagger_ui_parameters={"validatorUrl": None},  # which is a site on the web
        exception_handlers=HANDLERS,
        # FastAPI's own records quote bodies and the messages of errors.
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
    )
    app.add_middleware(Guard, key=settings.key)
    app.state.worker = worker = Worker(model.decoder.backend.parallel_batches)
    # The guard checks the key. This only gives /docs a place to type it.
    bearer = [Security(HTTPBearer(auto_error=False))] if settings.key else []
    for router in (_openai_routes(model, worker, settings), _own_routes(model, worker)):
        app.include_router(router, dependencies=bearer, responses={"4XX": {"model": Failure}})
    app.include_router(page.routes())

    @app.get("/health", tags=["Server"])
    async def health() -> Json:
        """Answers only once the model is warm. It needs no key."""
        return {"status": "ok"}

    return app


def _json(value: Json) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")


def _openai_routes(model: Model, worker: Worker, settings: Settings) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["OpenAI's API"])
    card = _card(model, settings.name)

    @router.post("/chat/completions")
    async def chat_completions(body: ChatBody) -> Response:
        """A turn that gets no reply has one choice, whose `content` is null and whose `refusal`
        says why. System messages are skipped, since the model follows no instructions."""
        completion = await worker.do(chat.completing(model, body, settings.name))
        if not body.stream:
            return _json(completion)
        events = chat.as_events(completion, body.stream_options.include_usage)
        return Response(events, media_type="text/event-stream")

    @router.get("/models")
    async def list_models() -> Json:
        """The one model, with how many earlier turns it reads and the flag that holds its λ."""
        return {"object": "list", "data": [card]}

    @router.get("/models/{name}")
    async def get_model(name: str) -> Json:
        if name != settings.name:
            message = f"this server has only the model {settings.name!r}: ask for that"
            raise Refusal(message, "model", 404, "model_not_found")
        return card

    return router


def _card(model: Model, name: str) -> Json:
    can, options = model.decoder.capabilities, model.options()
    flag = "rerank_lambda" if can.kind == "beam" else "mmi_lambda"
    has_backward = can.ar_backward if can.kind == "beam" else options.backward_model
    return {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "mmi-nat",
        "system": model.system,
        "context_turns": model.vocabulary.context_turns,
        "max_input_tokens": model.vocabulary.longest_source,
        "lambda": {"flag": flag, "value": getattr(options, flag)} if has_backward else None,
    }


def _own_routes(model: Model, worker: Worker) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["With scores"])

    @router.post("/replies", response_model=Answer)
    async def replies(body: RepliesBody) -> Response:
        """The best replies to a conversation's last turn."""
        return _json(await worker.do(answers.replying(model, body)))

    @router.post("/translate", response_model=Translations)
    async def translate(body: TranslateBody) -> Response:
        """The best texts for each sentence, in order."""
        return _json(await worker.do(answers.translating(model, body)))

    @router.post("/rerank", response_model=Answer)
    async def rerank(body: RerankBody) -> Response:
        """Your own candidates with their scores, best first."""
        return _json(await worker.do(answers.reranking(model, body)))

    return router
