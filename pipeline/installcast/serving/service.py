"""The ranker over HTTP."""

import asyncio
import gc
import hmac
import logging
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

logger = logging.getLogger(__name__)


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
Headers = list[tuple[bytes, bytes]]


class Service(FastAPI):
    """Answers the scoring routes itself, since FastAPI's middleware and handler take longer than ranking does."""

    def __init__(self, metrics: Metrics, token: str | None, max_request_bytes: int, **options: Any) -> None:
        super().__init__(**options)
        self._metrics, self._token, self._max_request_bytes = metrics, token, max_request_bytes
        self.scoring_routes: dict[bytes, tuple[Endpoint, Callable[[Any], bytes]]] = {}

    def scoring_route(self, endpoint: Endpoint) -> None:
        """The endpoint's types give OpenAPI, but it is called with the JSON as it is, which the ranker checks."""
        path, answer = f"/v1/{endpoint.__name__}", get_type_hints(endpoint)["return"]
        self.post(path, responses=_REFUSALS)(endpoint)
        self.scoring_routes[path.encode()] = endpoint, TypeAdapter(answer).serializer.to_json

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or (path := scope["path"].encode()) not in self.scoring_routes:
            return await super().__call__(scope, receive, send)
        status, headers, content = self.answer(path, scope["headers"], await self.body(scope, receive))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": content})

    def answer(self, path: bytes, headers: Headers, body: bytes | None) -> tuple[int, Headers, bytes]:
        """The status, headers and content."""
        (endpoint, write), started = self.scoring_routes[path], time.perf_counter()
        try:
            result = endpoint(self.admitted_json(headers, body))
            content = write(result)
            answer = 200, [_IS_JSON, (b"content-length", b"%d" % len(content))], content
            self._metrics.observe_answer(result)
        except Exception as error:
            refusal = _as_refusal(error)
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            answer = response.status_code, response.raw_headers, bytes(response.body)
        self._metrics.seconds(endpoint.__name__, answer[0]).observe(time.perf_counter() - started)
        return answer

    async def body(self, scope: Scope, receive: Receive) -> bytes | None:
        """No more of it than it takes to refuse the request, and None if the client has gone."""
        chunks, size, more = [], 0, _holds_token(scope["headers"], self._token)
        while more and size <= self._max_request_bytes:
            if (message := await receive())["type"] != "http.request":
                return None
            chunks.append(message.get("body", b""))
            size, more = size + len(chunks[-1]), message.get("more_body", False)
        return b"".join(chunks)

    def admitted_json(self, headers: Headers, body: bytes | None) -> Any:
        if self._token:
            _check_token(headers, self._token)
        if body is None:
            raise HTTPException(400, "the request ended early")
        if len(body) > (limit := self._max_request_bytes):
            raise HTTPException(413, f"the request is over {limit:,} bytes, which is serving.max_request_bytes")
        collects = gc.isenabled()
        gc.disable()  # or a body of many small lists would start hundreds of collections, which find nothing
        try:
            return from_json(body)
        except ValueError as error:
            raise InputError(f"request: invalid JSON: {error}") from None
        finally:
            if collects:
                gc.enable()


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
    app = Service(metrics, token, settings.max_request_bytes, **options)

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
        return found if _holds_token(request.scope["headers"], token) else Health(found.status, [], None, [])

    @app.get("/metrics", response_class=Response)
    def prometheus(request: Request) -> Response:
        _check_token(request.scope["headers"], token)
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return app


def _add_ads_route(app: Service, ranker: Ranker, settings: Serving, has_token: bool) -> None:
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
            given = app.admitted_json(request.scope["headers"], await app.body(request.scope, request.receive))
            updates = checked(given, AdUpdates, settings.max_ads, MAX_ADS)
            await asyncio.to_thread(ranker.update_ads, updates.ads)
        except (InstallcastError, OSError) as error:
            raise _as_refusal(error) from None


def _as_refusal(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, InstallcastError | OSError):
        return HTTPException(422 if isinstance(error, InputError) else 503, str(error))
    logger.error("a request failed", exc_info=error)
    return HTTPException(500, "the service failed; its log has the cause")


def _holds_token(headers: Headers, token: str | None) -> bool:
    if not token:
        return True
    scheme, _, given = next((value for name, value in headers if name == b"authorization"), b"").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())


def _check_token(headers: Headers, token: str | None) -> None:
    if not _holds_token(headers, token):
        raise HTTPException(401, "send the token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
