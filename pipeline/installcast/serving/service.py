"""The ranker over HTTP."""

import asyncio
import hmac
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, get_type_hints

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import TypeAdapter
from pydantic_core import from_json
from starlette.types import Receive, Scope, Send

from installcast.config.serving import Serving
from installcast.schema.errors import InputError, InstallcastError
from installcast.serving.messages import AdUpdates, Explanations, Ranking, RankRequest, ScoreRequest, Scores, checked
from installcast.serving.metrics import Health, Metrics, health_of
from installcast.serving.ranker import MAX_ADS, Ranker


@dataclass
class Refusal:
    detail: str


_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"model": Refusal, "description": "The token is missing or wrong"},
    413: {"model": Refusal, "description": "The body is over serving.max_request_bytes"},
    422: {"model": Refusal, "description": "The request is malformed"},
    503: {"model": Refusal, "description": "No champion serves the vertical"},
}
_IS_JSON = (b"content-type", b"application/json")

Endpoint = Callable[[Any], Ranking | Scores | Explanations]


class _Service(FastAPI):
    """Answers the scoring routes itself, since FastAPI's middleware and handler take longer than ranking does."""

    def __init__(self, metrics: Metrics, token: str | None, max_request_bytes: int, **options: Any) -> None:
        super().__init__(**options)
        self._metrics, self._token, self._max_request_bytes = metrics, token, max_request_bytes
        self._scoring: dict[str, tuple[Endpoint, Callable[[Any], bytes]]] = {}

    def scoring_route(self, endpoint: Endpoint) -> None:
        """The endpoint's types give OpenAPI, but it is called with the JSON as it is, which the ranker checks."""
        path, answer = f"/v1/{endpoint.__name__}", get_type_hints(endpoint)["return"]
        self.post(path, responses=_REFUSALS)(endpoint)
        self._scoring[path] = endpoint, TypeAdapter(answer).serializer.to_json

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope.get("method") == "POST" and self._scoring.get(
            scope["path"].removeprefix(scope.get("root_path", ""))
        )
        if not route:
            return await super().__call__(scope, receive, send)
        (endpoint, write), started, status = route, time.perf_counter(), 500
        try:
            result = endpoint(await self.admitted_json(scope, receive))
            content, status = write(result), 200
            self._metrics.observe_answer(result)
        except (HTTPException, InstallcastError) as error:
            refused = _as_refusal(error)
            status = refused.status_code
            return await JSONResponse({"detail": refused.detail}, status, refused.headers)(scope, receive, send)
        finally:
            self._metrics.seconds(endpoint.__name__, status).observe(time.perf_counter() - started)
        headers = [_IS_JSON, (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})

    async def admitted_json(self, scope: Scope, receive: Receive) -> Any:
        if self._token:
            _check_token(scope, self._token)
        chunks, size, limit, more = [], 0, self._max_request_bytes, True
        while more:
            if (message := await receive())["type"] != "http.request":
                raise HTTPException(400, "the request ended early")
            chunks.append(message.get("body", b""))
            if (size := size + len(chunks[-1])) > limit:
                raise HTTPException(413, f"the request is over {limit:,} bytes, which is serving.max_request_bytes")
            more = message.get("more_body", False)
        try:
            return from_json(b"".join(chunks))
        except ValueError as error:
            raise InputError(f"request: invalid JSON: {error}") from None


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

    # The interactive pages are off because they load scripts from a CDN.
    options = {"title": "installcast", "version": "1", "lifespan": lifespan, "docs_url": None, "redoc_url": None}
    app = _Service(metrics, token, settings.max_request_bytes, **options)

    @app.scoring_route
    def rank(request: RankRequest) -> Ranking:
        """The auction's winners, best first."""
        return ranker.rank(request)

    @app.scoring_route
    def score(request: ScoreRequest) -> Scores:
        """pCTR and pCVR of the request's ads, in order, with no auction."""
        return ranker.score(request)

    @app.scoring_route
    def explain(request: ScoreRequest) -> Explanations:
        """What each field and cross adds to the scores of the request's ads."""
        return ranker.explain(request)

    _add_ads_route(app, ranker, settings, has_token=bool(token))

    @app.get("/health")
    async def health(request: Request) -> Health:
        """For probes, so it needs no token; but where there is one, only its holder gets more than the status."""
        found = health_of(ranker)
        return found if _holds_token(request.scope, token) else Health(found.status, [], None, [])

    @app.get("/metrics", response_class=Response)
    def prometheus(request: Request) -> Response:
        _check_token(request.scope, token)
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return app


def _add_ads_route(app: _Service, ranker: Ranker, settings: Serving, has_token: bool) -> None:
    # The route reads its own body, so OpenAPI is told its type, with nested types under the schema's own address.
    address = "#/paths/~1v1~1ads/patch/requestBody/content/application~1json/schema/$defs/{model}"
    body = {
        "required": True,
        "content": {"application/json": {"schema": AdUpdates.model_json_schema(ref_template=address)}},
    }

    @app.patch("/v1/ads", status_code=204, responses=_REFUSALS, openapi_extra={"requestBody": body})
    async def update_ads(request: Request) -> None:
        """Add, re-price or pause ads. Only a service that has a token takes this."""
        if not has_token:
            raise HTTPException(403, "ads can be changed over HTTP only where the service has a token")
        try:
            updates = checked(
                await app.admitted_json(request.scope, request.receive), AdUpdates, settings.max_ads, MAX_ADS
            )
            await asyncio.to_thread(ranker.update_ads, updates.ads)
        except (InstallcastError, OSError) as error:
            raise _as_refusal(error) from None


def _as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    return HTTPException(422 if isinstance(error, InputError) else 503, str(error))


def _holds_token(scope: Scope, token: str | None) -> bool:
    if not token:
        return True
    scheme, _, given = next((value for name, value in scope["headers"] if name == b"authorization"), b"").partition(
        b" "
    )
    return scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())


def _check_token(scope: Scope, token: str | None) -> None:
    if not _holds_token(scope, token):
        raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
