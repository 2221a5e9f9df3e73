"""Answering a request for scores as it is parsed. ASGI's task, messages and two writes take as long as ranking."""

from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from installcast.serving.service import Service


class ScoringProtocol(HttpToolsProtocol):
    """Takes a request that arrives whole, on a connection that is idle and stays open. All else is left to uvicorn."""

    _body: list[bytes] | None = None  # of a request that uvicorn has not been told of

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._body is not None and not self.transport.is_closing():
            chunks, self._body = self._body, None
            self._hand_over()
            super().on_body(b"".join(chunks))

    def on_headers_complete(self) -> None:
        parser: Any = self.parser
        if (
            self.url in cast(Service, self.app).scoring_routes
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (parser.should_upgrade() or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._body = []
        else:
            self._hand_over()

    def on_body(self, body: bytes) -> None:
        if self._body is None:
            super().on_body(body)
        else:
            self._body.append(body)

    def on_message_complete(self) -> None:
        if self._body is None:
            super().on_message_complete()
            return
        body, self._body = b"".join(self._body), None
        status, headers, content = cast(Service, self.app).answer(self.url, self.headers, body)
        lines = b"\r\n".join(map(b": ".join, self.server_state.default_headers + headers))
        self.transport.write(b"%b%b\r\n\r\n%b" % (STATUS_LINE[status], lines, content))
        self.on_response_complete()

    def _hand_over(self) -> None:
        self._unset_keepalive_if_required()  # an answer to an earlier request of the same read has set it
        super().on_headers_complete()
