"""Over a real socket, a request gets the same answer whether it is taken as it is parsed or left to uvicorn."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn

from installcast.serving.server import UVICORN_OPTIONS
from installcast.serving.service import create_app
from tests.serving.handmade import random_requests
from tests.serving.load_client import HOST

BODY = json.dumps({"features": random_requests(1)[0]}).encode()


@contextmanager
def connection_to(app):
    with socket.create_server((HOST, 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, **UVICORN_OPTIONS))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with socket.create_connection(listener.getsockname(), timeout=30) as client, client.makefile("rb") as file:
                yield client, file
        finally:
            server.should_exit = True
            thread.join()


def head(*headers, length=None, line=b"POST /v1/rank", token=b"sesame"):
    headers = headers or [b"Content-Length: %d" % (length or len(BODY))]
    return b"\r\n".join([line + b" HTTP/1.1", b"Authorization: Bearer " + token, *headers, b"\r\n"])


def read_answer(file):
    status = int(file.readline().split()[1])
    headers = dict(line.strip().split(b": ", 1) for line in iter(file.readline, b"\r\n"))
    return status, file.read(int(headers.get(b"content-length", 0)))


def test_whole_split_chunked_and_pipelined_requests_are_answered_alike_and_in_order(market):
    market.configure(max_request_bytes=1000)
    with connection_to(create_app(market.ranker(), market.project.settings.serving, "sesame")) as (client, file):
        client.sendall(head() + BODY)
        expected = read_answer(file)
        assert (expected[0], len(json.loads(expected[1])["ads"])) == (200, 3)

        for part in (head() + BODY[:9], BODY[9:20], BODY[20:]):
            client.sendall(part)
            time.sleep(0.02)
        assert read_answer(file) == expected
        client.sendall(head(b"Transfer-Encoding: chunked") + b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY))
        assert read_answer(file) == expected
        client.sendall(head(b"Expect: 100-continue", b"Content-Length: %d" % len(BODY)))
        assert read_answer(file) == (100, b"")
        client.sendall(BODY)
        assert read_answer(file) == expected

        requests = [
            (200, head() + BODY),
            (401, head(token=b"other") + BODY),
            (413, head(length=1001) + b" " * 1001),
            (422, head(length=1) + b"{"),
            (405, head(line=b"GET /v1/rank") + BODY),
            (200, head(line=b"POST /v1/rank?trace=1") + BODY),
            (200, head(b"Connection: close", b"Content-Length: %d" % len(BODY)) + BODY),
        ]
        client.sendall(b"".join(request for _, request in requests))
        answers = [read_answer(file) for _ in requests]
        assert [status for status, _ in answers] == [status for status, _ in requests]
        assert (answers[-1], file.read()) == (expected, b"")
