"""The reports in Airflow's UI, behind its login. The package renders them, in a process and virtualenv of its own."""

import asyncio
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import conf

PROJECT: dict[str, Any] = json.loads((Path(__file__).parent / "installcast.json").read_text())
URL_PREFIX = "/installcast"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none';"
    " form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_PAGE_SECONDS = 120
_IDLE_SECONDS = 900
_LARGEST_PAGE_BYTES = 2**28


class Renderer:
    """One process makes the pages, one at a time. It ends when idle, and with the API server, which holds its input."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._retirement: asyncio.TimerHandle | None = None

    async def render(self, route: str, standalone: bool) -> dict[str, Any]:
        async with self._turn:
            if self._retirement:
                self._retirement.cancel()
            try:
                async with asyncio.timeout(_PAGE_SECONDS):
                    page: dict[str, Any] = json.loads(await self._ask({"route": route, "standalone": standalone}))
            except BaseException:
                self._stop()  # or its late answer would go to the next request
                raise
            self._retirement = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop)
            return page

    async def _ask(self, request: dict[str, Any]) -> bytes:
        if self._process is None or self._process.returncode is not None:
            # -E keeps Airflow's PYTHONPATH, and -P the working folder, out of the package's virtualenv.
            command = [PROJECT["python"], "-E", "-P", "-m", "installcast.reports", PROJECT["config"]]
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, limit=_LARGEST_PAGE_BYTES
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        return await self._process.stdout.readline()

    def _stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None


@cache
def report_app() -> Any:
    """Made on the first request: every task loads the plugin too, and should not pay for the API's imports."""
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.core_api.security import requires_access_dag
    from fastapi import Depends, FastAPI, HTTPException, Request
    from fastapi.exception_handlers import http_exception_handler
    from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

    # Reports quote rows of the logs, as the logs of the ingest DAG's tasks do.
    may_read = requires_access_dag("GET", DagAccessEntity.TASK_LOGS, f"{PROJECT['prefix']}_ingest")
    app, renderer = FastAPI(dependencies=[Depends(may_read)], openapi_url=None), Renderer()

    @app.exception_handler(HTTPException)
    async def refusal(request: Request, error: HTTPException) -> Response:
        if "text/html" not in request.headers.get("accept", ""):
            return await http_exception_handler(request, error)
        # An expired token is a 403, as is a user without the right.
        if request.method == "GET" and (error.status_code == 401 or "token" in str(error.detail).lower()):
            back = _entry() + quote(request.path_params["route"])
            return RedirectResponse(f"{_base()}/api/v2/auth/login?{urlencode({'next': back})}")
        needed = f"The reports are for those who may read the task logs of {PROJECT['prefix']}_ingest."
        return PlainTextResponse(needed, error.status_code, HEADERS)

    @app.post("/override")
    async def override(request: Request) -> Response:
        origin = urlsplit(request.headers.get("origin", "")).netloc
        if origin not in (
            request.headers.get("host"),
            urlsplit(conf.get("api", "base_url", fallback="/")).netloc or None,
        ):
            return PlainTextResponse("This form must be sent from the reports.", 403, HEADERS)
        form: dict[str, Any] = dict(parse_qsl((await request.body()).decode(errors="replace")))
        if form.get("number", "").isdecimal():
            form["number"] = int(form["number"])
        started = await _trigger(request, f"{PROJECT['prefix']}_overrides", form)
        if started.is_error:
            return PlainTextResponse(f"Airflow did not start the run: {started.text}", started.status_code, HEADERS)
        return RedirectResponse(f"{_entry()}override/sent/{quote(started.json()['dag_run_id'])}", 303)

    @app.get("/{route:path}")
    async def page(route: str, save: bool = False) -> Response:
        try:
            made = await renderer.render(route, standalone=save)
        except (OSError, ValueError) as error:
            cause = f"{PROJECT['python']} gave no page ({type(error).__name__}); the API server's log may say why"
            return PlainTextResponse(f"This report cannot be made: {cause}.", 500, HEADERS)
        saved = {"Content-Disposition": f'attachment; filename="{made["file_name"]}"'}
        return HTMLResponse(made["html"], made["status"], HEADERS | (saved if save and made["file_name"] else {}))

    return app


async def _trigger(request: Any, dag_id: str, form: dict[str, Any]) -> Any:
    """Through Airflow's own API, in this process and as this user, so that its permissions and audit log apply."""
    import httpx

    identity = {name: request.headers[name] for name in ("cookie", "authorization") if name in request.headers}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(request.scope["airflow"]), headers=identity) as api:
        address = str(request.url.replace(path=f"{_base()}/api/v2/dags/{dag_id}/dagRuns", query=""))
        return await api.post(address, json={"logical_date": None, "conf": form})


async def reports(scope: Any, receive: Any, send: Any) -> None:
    await report_app()(scope | {"airflow": scope["app"]}, receive, send)


def _base() -> str:
    return urlsplit(conf.get("api", "base_url", fallback=None) or "").path.rstrip("/")


def _entry() -> str:
    return f"{_base()}{URL_PREFIX}/"


class InstallcastPlugin(AirflowPlugin):
    name = "installcast"
    fastapi_apps: ClassVar = [{"app": reports, "url_prefix": URL_PREFIX, "name": "installcast reports"}]
    external_views: ClassVar = [{"name": "Reports", "href": _entry(), "destination": "nav", "url_route": "reports"}]
