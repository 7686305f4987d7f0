"""Running `treadle serve` on a free port of this machine, and talking to it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import openai
from bigrams import byte_tokenizer, reciting, write_bigram

from training import write_prose

PATIENCE = 120  # seconds, after which something has hung
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
LONG_CONTEXT = 1 << 21
ENDLESS = {"prompt": "a", "max_tokens": LONG_CONTEXT, "ignore_eos": True}  # it outlasts any test
REPLY = "Good day, world END né!"
REPLY_TOKENS = ["Good day, wor", "ld END n", "bytes:\\xc3", "bytes:\\xa9", "!"]
TEMPLATE = (
    "{% for m in messages %}{% if m.content == 'forbidden' %}{{ raise_exception('Not that') }}{% endif %}"
    "{{ m.thinking | default }}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def write_greeter(folder, context=128):
    """A chat model that says REPLY after a newline, and then ends its turn. Its first tokens are long."""
    logits = reciting(ord("\n"), 257, 258, *"é!".encode(), 260, size=261).astype(np.float32)
    write_bigram(folder, logits, max_position_embeddings=context)
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(REPLY_TOKENS[:2])
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def write_tiny_model(treadle, folder):
    """A barely trained one, whose every logit depends on all of its prompt."""
    shape = ["--layers", 2, "--dim", 32, "--heads", 2, "--context", 256, "--batch", 1, "--val", "none"]
    text = write_prose(folder.with_suffix(".txt"))
    treadle("train", text, "--out", folder, "--steps", 3, "--threads", 1, *shape)
    return folder


class Server:
    def __init__(self, process):
        self.process = process
        announced = json.loads(process.stdout.readline())
        self.url, self.port, self.models = announced["url"], announced["port"], announced["models"]

    def client(self, key="none"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, timeout=PATIENCE)

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def ask(self, path, body=None, headers=None, method=None):
        """The response, with its `body`, parsed if it is JSON."""
        with self.connect() as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            response = connection.getresponse()
            response.body = response.read()
        if response.body and response.getheader("Content-Type") == "application/json":
            response.body = json.loads(response.body)
        return response

    def begin(self, path, body):
        """A socket that has sent this request, and has room for little of the reply."""
        data = json.dumps(body).encode()
        peer = socket.socket()
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        peer.settimeout(PATIENCE)
        peer.connect(("127.0.0.1", self.port))
        peer.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data
        )
        return peer

    def status(self, name):
        """A number from /proc, such as VmRSS in KiB."""
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def handles(self):
        """How many threads and open files it has."""
        return self.status("Threads"), len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def await_load(self, running, waiting=0):
        wait_until(
            lambda: [self.ask("/health").body[key] for key in ("running", "waiting")] == [running, waiting]
        )


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def events_of(body):
    """The chunks of a whole stream."""
    *events, done, rest = body.decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(event.startswith("data: ") for event in events)
    return [json.loads(event.removeprefix("data: ")) for event in events]


@contextlib.contextmanager
def serve(treadle, *arguments, status=0, threads=1, **options):
    """Starts a server, and at the end checks that SIGTERM stops it with that status."""
    command = [treadle.path, "serve", *map(str, [*arguments, "--port", 0, "--threads", threads, "--json"])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(PATIENCE) == status
        finally:
            process.kill()
