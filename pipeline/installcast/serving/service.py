"""The ranker over HTTP."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, get_type_hints

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from installcast.config.serving import Serving
from installcast.schema.errors import InputError, NotReadyError
from installcast.serving.messages import AdUpdates, Explanations, Ranking, RankRequest, ScoreRequest, Scores, refusal
from installcast.serving.metrics import Health, Metrics, health_of
from installcast.serving.ranker import Ranker


@dataclass
class Refusal:
    detail: str


_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": Refusal, "description": "The token is missing or wrong"},
    413: {"model": Refusal, "description": "The body is over serving.max_request_bytes"},
    422: {"model": Refusal, "description": "The request is malformed"},
    503: {"model": Refusal, "description": "No champion serves the vertical"},
}


def create_app(ranker: Ranker, settings: Serving, token: str | None = None) -> FastAPI:
    metrics = Metrics(ranker)

    async def keep_fresh() -> None:
        while True:
            await asyncio.sleep(settings.refresh_seconds)
            await asyncio.to_thread(ranker.refresh)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        refreshing = asyncio.create_task(keep_fresh())
        yield
        refreshing.cancel()
        await asyncio.to_thread(ranker.close)

    async def admitted_body(request: Request) -> bytes:
        _check_token(request, token)
        return await _bounded_body(request, settings.max_request_bytes)

    scoring = APIRouter(prefix="/v1", route_class=_scoring_route(admitted_body, metrics), responses=_REFUSALS)

    @scoring.post("/rank")
    def rank(request: RankRequest) -> Ranking:
        """The auction's winners, best first."""
        ranking = ranker.rank(request)
        metrics.observe_winner(ranking)
        return ranking

    @scoring.post("/score")
    def score(request: ScoreRequest) -> Scores:
        """pCTR and pCVR of the request's ads, in order, with no auction."""
        return ranker.score(request)

    @scoring.post("/explain")
    def explain(request: ScoreRequest) -> Explanations:
        """What each field and cross adds to the scores of the request's ads."""
        return ranker.explain(request)

    # The interactive pages are off because they load scripts from a CDN.
    app = FastAPI(title="installcast", version="1", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.include_router(scoring)
    app.include_router(_ads_route(ranker, admitted_body, has_token=bool(token)))

    @app.get("/health")
    async def health(request: Request) -> Health:
        """For probes, so it needs no token; but where there is one, only its holder gets more than the status."""
        found = health_of(ranker)
        return found if _holds_token(request, token) else Health(found.status, [], None, [])

    @app.get("/metrics", response_class=Response)
    def prometheus(request: Request) -> Response:
        _check_token(request, token)
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return app


def _scoring_route(body_of: Callable[[Request], Awaitable[bytes]], metrics: Metrics) -> type[APIRoute]:
    class ScoringRoute(APIRoute):
        """Types give OpenAPI as usual, but FastAPI's handler would read any body whole and outlast the ranking."""

        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            types = get_type_hints(self.endpoint)
            parse, write = types["request"].model_validate_json, TypeAdapter(types["return"]).dump_json

            async def answer(request: Request) -> bytes:
                with _as_refusal():
                    result = self.endpoint(parse(await body_of(request)))
                metrics.answers.labels(result.bucket).inc()
                for field in result.unknown_fields:
                    metrics.unknown.labels(field).inc()
                return write(result)

            async def handle(request: Request) -> Response:
                started, status = time.perf_counter(), 500
                try:
                    content, status = await answer(request), 200
                    return Response(content, media_type="application/json")
                except HTTPException as refused:
                    status = refused.status_code
                    raise
                finally:
                    metrics.seconds.labels(self.name, status).observe(time.perf_counter() - started)

            return handle

    return ScoringRoute


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise HTTPException(422, str(refusal(error))) from None
    except (InputError, NotReadyError) as error:
        raise HTTPException(422 if isinstance(error, InputError) else 503, str(error)) from None


def _ads_route(ranker: Ranker, body_of: Callable[[Request], Awaitable[bytes]], has_token: bool) -> APIRouter:
    # The route reads its own body, so OpenAPI is told its type, with nested types under the schema's own address.
    address = "#/paths/~1v1~1ads/patch/requestBody/content/application~1json/schema/$defs/{model}"
    content = {"application/json": {"schema": AdUpdates.model_json_schema(ref_template=address)}}
    router = APIRouter(responses=_REFUSALS)

    @router.patch("/v1/ads", status_code=204, openapi_extra={"requestBody": {"required": True, "content": content}})
    async def update_ads(request: Request) -> None:
        """Add, re-price or pause ads. Only a service that has a token takes this."""
        if not has_token:
            raise HTTPException(403, "ads can be changed over HTTP only where the service has a token")
        with _as_refusal():
            updates = AdUpdates.model_validate_json(await body_of(request))
            await asyncio.to_thread(ranker.update_ads, updates.ads)

    return router


def _holds_token(request: Request, token: str | None) -> bool:
    if not token:
        return True
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode("latin-1"), token.encode())


def _check_token(request: Request, token: str | None) -> None:
    if not _holds_token(request, token):
        raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})


async def _bounded_body(request: Request, limit: int) -> bytes:
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise HTTPException(413, f"the request is over {limit:,} bytes, which is serving.max_request_bytes")
    except ClientDisconnect:
        raise HTTPException(400, "the request ended early") from None
    return b"".join(chunks)
