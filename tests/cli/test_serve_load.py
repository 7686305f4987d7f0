"""`treadle serve` under a seeded crowd of clients that stream, dawdle, err and vanish.

TREADLE_EXAMPLES=10 runs ten times the rounds, and pytest's -s shows what was held.
"""

import collections
import contextlib
import http.client
import json
import os
import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    LONG_CONTEXT,
    PATIENCE,
    TEMPLATE,
    events_of,
    serve,
    wait_until,
    write_greeter,
    write_tiny_model,
)

ROUNDS = 6 * int(os.environ.get("TREADLE_EXAMPLES", 1))
BALLAST = ENDLESS | {"model": "greeter", "n": 128}  # one choice would soon fill the small cache, and end
WORDS = ["the", "loom", "weaves", "a", "thread", "é", "of", "wool"]


def draw_request(draw):
    """Many start alike, so that they share pages of the cache."""
    start = draw.choice(["", "A weaver sits at the loom. " * 3, "Spin. " * 12])
    text = start + " ".join(draw.choices(WORDS, k=draw.randint(1, 12)))
    request = {"model": "tiny", "seed": draw.randrange(1000), "temperature": draw.choice([0, 0.7, 1])}
    request |= {"max_tokens": draw.randint(1, 16), "n": draw.choice([1, 1, 1, 2, 5])}
    request |= draw.choice([{}, {"stop": ["e", "th"]}, {"top_p": 0.5}, {"frequency_penalty": 1}])
    if draw.random() < 0.5:
        return CHAT, request | {"messages": [{"role": "user", "content": text}], "logprobs": True}
    return COMPLETIONS, request | {"prompt": text, "logprobs": 0, "echo": draw.random() < 0.1}


def essence(chunks):
    """Each choice's text, scores and finish, and the count of tokens, from a reply or its stream."""
    choices = collections.defaultdict(lambda: ["", [], None])
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        whole, scores = choices[choice["index"]], choice["logprobs"]
        whole[0] += choice.get("text") or choice.get("message", choice.get("delta", {})).get("content", "")
        whole[1] += scores.get("content", scores.get("token_logprobs"))
        whole[2] = choice["finish_reason"]
    return dict(choices), chunks[-1]["usage"]["total_tokens"]


@pytest.fixture(scope="module")
def models(treadle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (write_tiny_model(treadle, folder / "tiny") / "chat_template.jinja").write_text(TEMPLATE)
    return folder / "tiny", write_greeter(folder / "greeter", LONG_CONTEXT)


@pytest.fixture(scope="module")
def lone_replies(treadle, models):
    """Requests, and what each is answered by a server that runs nothing else."""
    draw = random.Random(0)
    requests = [draw_request(draw) for _ in range(40)]
    with serve(treadle, models[0], "--parallel", 1) as server:
        replies = [essence([server.ask(*request).body]) for request in requests]
    assert len({str(reply) for reply in replies}) == len(replies)
    return list(zip(requests, replies, strict=True))


def in_pieces(data):
    for first in range(0, len(data), 100):
        yield data[first : first + 100]
        time.sleep(0.002)


class Crowd:
    def __init__(self, server, lone_replies, clients, places):
        self.server, self.lone_replies, self.clients, self.places = server, lone_replies, clients, places
        self.outcomes = []
        self.may_be_turned_away = False

    def exchange(self, connection, path, data, is_slow):
        """The status and the body, once the queue has room."""
        while True:
            connection.request("POST", path, in_pieces(data) if is_slow else data)
            response = connection.getresponse()
            self.outcomes.append(response.status)
            if is_slow:
                time.sleep(0.05)
            try:
                body = response.read()
            except (ConnectionError, http.client.IncompleteRead):
                assert response.status != 200, "a reply was cut short"
                raise ConnectionError from None
            if response.status != 429:
                return response.status, body
            time.sleep(0.2)

    def vanish(self, connection, draw, path, data):
        """Leaves during the body, after it or in the reply, with a close or a reset."""
        moment = draw.choice(["sending", "waiting", "reading"])
        sent = data[: len(data) // 2] if moment == "sending" else data
        connection.request("POST", path, sent, {"Content-Length": str(len(data))})
        if moment == "reading":
            connection.sock.recv(1)
        if draw.random() < 0.5:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
        self.outcomes.append("vanished")

    def visit(self, connection, draw):
        (path, request), expected = draw.choice(self.lone_replies)
        streams, is_slow, fate = draw.random() < 0.5, draw.random() < 0.15, draw.random()
        request = request | {"stream": streams, "stream_options": {"include_usage": True}}
        if fate < 0.15:
            self.vanish(connection, draw, path, json.dumps(request | {"max_tokens": 100}).encode())
            return
        is_broken = fate < 0.2
        data = json.dumps(request).encode()[: -draw.randint(1, 50) if is_broken else None]
        status, body = self.exchange(connection, path, data, is_slow)
        if status == 503 and self.may_be_turned_away:
            return
        assert status == (400 if is_broken else 200), body
        assert is_broken or essence(events_of(body) if streams else [json.loads(body)]) == expected

    def client(self, seed, all_connected):
        draw = random.Random(seed)
        with self.server.connect() as connection:
            connection.connect()
            all_connected.wait(PATIENCE)
            try:
                for _ in range(3):
                    self.visit(connection, draw)
            except ConnectionError:
                assert self.may_be_turned_away

    def run_round(self, number, terminates=False):
        """All the clients come at once to a full queue, which then empties."""
        self.server.await_load(running=0)
        before = collections.Counter(self.outcomes)
        all_connected = threading.Barrier(self.clients)
        with ThreadPoolExecutor(self.clients) as pool:
            with contextlib.ExitStack() as ballast:
                for _ in range(self.places):
                    ballast.enter_context(self.server.begin(COMPLETIONS, BALLAST))
                wait_until(lambda: self.server.ask(COMPLETIONS, b"").status == 429)
                seeds = range(number * self.clients, (number + 1) * self.clients)
                runs = [pool.submit(self.client, seed, all_connected) for seed in seeds]
                wait_until(lambda: self.outcomes.count(429) > before[429] + self.clients // 2)
            if terminates:
                wait_until(lambda: self.outcomes.count(200) > before[200] + self.clients // 2)
                self.may_be_turned_away = True
                self.server.process.terminate()
        for run in runs:
            run.result()


@contextlib.contextmanager
def crowded(treadle, models, lone_replies, clients, places, threads):
    """The cache is too small for four long requests, so some pause. The last round ends with SIGTERM."""
    options = ["--parallel", 4, "--queue", places - 8, "--cache-mb", 0.6]
    with serve(treadle, *models, *options, threads=threads) as server:
        crowd = Crowd(server, lone_replies, clients, places)
        yield crowd
        crowd.run_round(ROUNDS, terminates=True)
        assert server.process.wait(PATIENCE) == 0
    print(f"\n{clients} clients: {dict(collections.Counter(crowd.outcomes))}")


def test_a_few_clients_of_a_threaded_engine_get_their_lone_replies(treadle, models, lone_replies):
    with crowded(treadle, models, lone_replies, clients=24, places=12, threads=2) as crowd:
        crowd.run_round(0)


def test_hundreds_of_clients_get_their_lone_replies_and_leave_nothing_behind(treadle, models, lone_replies):
    with crowded(treadle, models, lone_replies, clients=200, places=100, threads=1) as crowd:
        idle, sizes = crowd.server.handles(), []
        for number in range(ROUNDS):
            crowd.run_round(number)
            wait_until(lambda: crowd.server.handles() == idle)
            sizes.append(crowd.server.status("VmRSS"))
        print(f"\nresident KiB after each round: {sizes}; threads and files: {idle}")
        # A leak shows in every round, and a new peak of requests at once in only some.
        assert min(np.diff(sizes)) < 200, sizes
