"""As much of S3's API, and of Google Cloud Storage's XML API, as a workspace uses. It counts requests and can fail."""

import hashlib
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from tests.cluster.services import HOST, s3_environment


class StubStore(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.objects, self.requests, self.lock = {}, Counter(), threading.Lock()
        self.conditional = True
        self.fault = lambda method, key: None  # a status and its error code, to answer with

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_error):
        self.shutdown()
        self.server_close()

    @property
    def environment(self):
        account = {"disable_oauth": True, "client_email": "", "private_key": "", "private_key_id": ""}
        url = f"http://{HOST}:{self.server_port}"
        google = {"GOOGLE_BASE_URL": url, "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account | {"gcs_base_url": url})}
        return s3_environment(self.server_port) | google


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        url, store = urlsplit(self.path), self.server
        key, query = unquote(url.path[1:].partition("/")[2]), dict(parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        method = "LIST" if "list-type" in query else self.command
        with store.lock:
            store.requests[method] += 1
            if fault := store.fault(method, key):
                status, content = fault[0], f"<Error><Code>{fault[1]}</Code></Error>".encode()
            else:
                status, content = self._answer(store, method, key, query, body)
        self.send_response(status)
        self.send_header("ETag", _tag(content))
        self.send_header("Last-Modified", "Wed, 01 May 2019 00:00:00 GMT")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(b"" if method == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

    def _answer(self, store, method, key, query, body):
        if method == "LIST":
            return 200, _listing(store.objects, query).encode()
        if method == "PUT":
            only_new = self.headers["If-None-Match"] == "*" or self.headers["x-goog-if-generation-match"] == "0"
            if only_new and store.conditional and key in store.objects:
                return 412, b""
            store.objects[key] = body
            return 200, b""
        if method == "POST":  # how S3's client deletes
            name = body.decode().partition("<Key>")[2].partition("</Key>")[0]
            store.objects.pop(name, None)
            return 200, f"<DeleteResult><Deleted><Key>{name}</Key></Deleted></DeleteResult>".encode()
        if key not in store.objects:
            return 404, b""
        return (204, store.objects.pop(key)[:0]) if method == "DELETE" else (200, store.objects[key])

    def log_message(self, *_arguments):
        pass


def _listing(objects, query):
    prefix, entries = query.get("prefix", ""), {}
    for key in sorted(key for key in objects if key.startswith(prefix) and key > query.get("start-after", "")):
        folder, slash, _ = key.removeprefix(prefix).partition("/")
        if slash and query.get("delimiter"):
            entries[f"{folder}/"] = f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix></CommonPrefixes>"
        else:
            entries[key] = (
                f"<Contents><Key>{escape(key)}</Key><Size>{len(objects[key])}</Size><ETag>{_tag(objects[key])}</ETag>"
                "<LastModified>2019-05-01T00:00:00Z</LastModified></Contents>"
            )
    return f"<ListBucketResult>{''.join(sorted(entries.values()))}</ListBucketResult>"


def _tag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'
