"""A Hugging Face hub on loopback, with faults to order."""

import hashlib
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "0123456789abcdef" * 2 + "01234567"
Request = namedtuple("Request", "method file range token")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server
        repository, _, rest = urlsplit(self.path).path[1:].partition("/resolve/")
        revision, _, file = rest.partition("/")
        request = Request(self.command, file, self.headers["Range"], self.headers["Authorization"])
        hub.requests.append(request)
        status, headers, body = hub.spoil(request, *hub.answer(request, repository, revision))
        self.send_response(status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
            hub.after_body(request)


class Hub(ThreadingHTTPServer):
    """Serves `files` as owner/model. With `storage`, another Hub, it redirects there for weights."""

    def __init__(self, files, certificates=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.requests, self.storage, self.token = files, [], None, None
        self.address = f"{'https' if certificates else 'http'}://127.0.0.1:{self.server_port}"
        if certificates:
            self.socket = certificates.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The command hangs up on what it will not take."""

    def answer(self, request, repository, revision):
        if repository == "former/model":
            return 307, {"Location": f"/owner/model/resolve/{revision}/{request.file}"}, b"moved"
        if repository != "owner/model" or (self.token and request.token != f"Bearer {self.token}"):
            return 401, {"X-Error-Code": "RepoNotFound"}, b"no"
        if revision not in ("main", "v1", COMMIT):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b"no"
        headers = {"X-Repo-Commit": COMMIT}
        if request.file not in self.files:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b"no"
        body = self.files[request.file]
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        if self.storage and request.file.endswith(".safetensors"):
            headers["Location"] = f"{self.storage.address}/owner/model/resolve/main/{request.file}?signed"
            return (
                302,
                headers | {"X-Linked-ETag": tag, "X-Linked-Size": len(body), "ETag": '"other"'},
                b"moved",
            )
        first = int(request.range.removeprefix("bytes=").removesuffix("-")) if request.range else 0
        headers |= {"ETag": f"W/{tag}", "Content-Length": len(body) - first}
        if first:
            headers["Content-Range"] = f"bytes {first}-{len(body) - 1}/{len(body)}"
        return 206 if first else 200, headers, body[first:]

    def spoil(self, _request, status, headers, body):
        """Tests replace this and the next."""
        return status, headers, body

    def after_body(self, request):
        pass

    def downloads(self, file=None):
        return [r for r in self.requests if r.method == "GET" and file in (None, r.file)]
