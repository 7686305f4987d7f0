"""How `treadle serve` treats clients that leave, stall, crowd it or come from elsewhere, and how it stops."""

import contextlib
import http.client
import json
import os
import resource
import signal
import socket

import openai
import pytest

from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    HELLO,
    LONG_CONTEXT,
    REPLY,
    events_of,
    serve,
    wait_until,
    write_greeter,
)

LONG_PROMPT = {"prompt": "a" * (LONG_CONTEXT - 1)}  # reading it outlasts any test
# Its events are more than the sockets between a client and the server can hold.
WORDY = {"prompt": "a", "n": 20, "max_tokens": 500, "ignore_eos": True, "logprobs": 20, "stream": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_greeter(tmp_path_factory.mktemp("models") / "greeter", LONG_CONTEXT)


@pytest.fixture(scope="module")
def narrow(treadle, model):
    with serve(treadle, model, "--parallel", 1, "--queue", 1) as running:
        yield running


def greeting(server, headers=None):
    return server.ask(CHAT, {"messages": HELLO}, headers).body["choices"][0]["message"]["content"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("work", [ENDLESS, LONG_PROMPT], ids=["reply", "prompt"])
def test_a_client_that_leaves_frees_its_place(narrow, work, stream):
    with narrow.begin(COMPLETIONS, work | {"stream": stream}):
        narrow.await_load(running=1)
        with narrow.begin(COMPLETIONS, ENDLESS | {"stream": stream}):
            narrow.await_load(running=1, waiting=1)
            full = narrow.ask(CHAT, {"messages": HELLO})
            assert (full.status, full.body["error"]["code"], full.getheader("Retry-After")) == (
                429,
                "queue_full",
                "1",
            )
        narrow.await_load(running=1)
    narrow.await_load(running=0)
    assert greeting(narrow) == REPLY


def test_the_queue_may_be_longer_than_a_shells_limit_on_open_files(treadle, model):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with (
        serve(treadle, model, "--parallel", 1, preexec_fn=lower_limit) as server,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(40):
            stack.enter_context(server.begin(COMPLETIONS, ENDLESS))
        server.await_load(running=1, waiting=39)


def test_connections_past_the_limit_are_closed_and_the_server_goes_on(treadle, model):
    with serve(treadle, model, "--parallel", 1, "--queue", 0) as server:
        idle = server.handles()
        with contextlib.ExitStack() as stack:
            for _ in range(1 + 256):
                stack.enter_context(server.connect()).connect()
            with pytest.raises(ConnectionError):
                server.ask("/health")
        wait_until(lambda: server.handles() == idle)
        assert greeting(server) == REPLY


def test_a_long_prompt_does_not_hold_up_a_short_one(treadle, model):
    with serve(treadle, model) as server, server.begin(COMPLETIONS, LONG_PROMPT):
        server.await_load(running=1)
        assert greeting(server) == REPLY
        server.await_load(running=1)


def test_bodies_that_are_still_arriving_have_a_limit_in_all(narrow):
    with contextlib.ExitStack() as stack:
        begun = 0
        while narrow.ask(CHAT, bytes(1 << 20)).status != 429:
            connection = stack.enter_context(narrow.connect())
            connection.request("POST", CHAT, bytes((8 << 20) - 1), {"Content-Length": str(8 << 20)})
            begun += 1
            assert begun < 200
        assert begun >= 32
        assert greeting(narrow) == REPLY
    wait_until(lambda: narrow.ask(CHAT, bytes(1 << 20)).status == 400)


def read_stream(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return events_of(response.read())


def token_count(events):
    return sum(len(event["choices"][0]["logprobs"]["tokens"]) for event in events)


def test_a_client_that_stops_reading_holds_up_nobody_and_loses_nothing(narrow):
    with narrow.begin(COMPLETIONS, WORDY) as stalled:
        stalled.recv(1, socket.MSG_PEEK)
        assert greeting(narrow) == REPLY
        narrow.await_load(running=0)
        assert token_count(read_stream(stalled)) == WORDY["n"] * WORDY["max_tokens"]


def test_sigterm_finishes_what_was_accepted_and_refuses_the_rest(treadle, model):
    with serve(treadle, model, "--parallel", 1) as server, server.connect() as kept:
        kept.request("GET", "/health")
        kept.getresponse().read()
        with server.begin(COMPLETIONS, ENDLESS) as first:
            server.await_load(running=1)
            with server.begin(CHAT, {"messages": HELLO, "stream": True}) as queued:
                server.await_load(running=1, waiting=1)
                server.process.terminate()
                wait_until(lambda: kept.request("GET", "/health") or b"draining" in kept.getresponse().read())
                kept.request("POST", CHAT, json.dumps({"messages": HELLO}))
                assert kept.getresponse().status == 503
                with pytest.raises(ConnectionError):
                    server.ask("/health")
                first.close()
                assert (
                    "".join(e["choices"][0]["delta"].get("content", "") for e in read_stream(queued)) == REPLY
                )
        assert server.process.wait() == 0


def test_ctrl_c_stops_it_at_once(treadle, model):
    with serve(treadle, model, status=130) as server, server.begin(COMPLETIONS, ENDLESS):
        server.await_load(running=1)
        server.process.send_signal(signal.SIGINT)
        server.process.wait()


def test_without_a_key_only_this_machines_own_pages_are_answered(narrow):
    own = f"127.0.0.1:{narrow.port}"
    for headers in [
        {"Origin": f"http://{own}"},
        {"Host": "localhost:1"},
        {"Host": "[::1]:1", "Origin": "http://[::1]:1"},
    ]:
        assert greeting(narrow, headers) == REPLY
    foreign = [{"Origin": origin} for origin in ("http://site.example", "null", "http://127.0.0.1:1")]
    foreign += [
        {"Host": host, "Origin": f"http://{host}"} for host in ("site.example", "127.0.0.1.site.example")
    ]
    for headers in foreign:
        for path, body, method in [
            (CHAT, {"messages": HELLO}, None),
            ("/v1/models", None, None),
            (CHAT, None, "OPTIONS"),
        ]:
            response = narrow.ask(path, body, headers | {"Authorization": "Bearer any"}, method)
            assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (403, None)


def test_with_a_key_the_api_needs_it_and_any_site_may_bring_it(treadle, model):
    elsewhere = {"Origin": "http://site.example", "Host": "server.example"}
    with serve(treadle, model, env=os.environ | {"TREADLE_API_KEY": "secret"}) as server:
        for key in ("secre", "secretsecret", "Secret"):
            with server.client(key) as client, pytest.raises(openai.AuthenticationError):
                client.models.list()
        assert [server.ask(path).status for path in ("/v1/models", "/health", "/")] == [401, 200, 200]
        assert [server.ask(path, headers=elsewhere).status for path in ("/v1/models", "/health")] == [
            401,
            403,
        ]
        preflight = server.ask(CHAT, headers=elsewhere, method="OPTIONS")
        assert (preflight.status, preflight.getheader("Access-Control-Allow-Origin")) == (204, "*")
        assert "Authorization" in preflight.getheader("Access-Control-Allow-Headers")
        assert greeting(server, elsewhere | {"Authorization": "bearer secret"}) == REPLY


def test_the_page_may_load_only_its_own_files(narrow):
    page = narrow.ask("/")
    assert page.getheader("Content-Type").startswith("text/html")
    assert "default-src 'none'" in page.getheader("Content-Security-Policy")
    assert "unsafe" not in page.getheader("Content-Security-Policy")


def test_what_cannot_be_served_is_refused_at_the_start(treadle, model, narrow):
    assert narrow.url.startswith("http://127.0.0.1:")
    assert "needs --api-key" in treadle.error("serve", "absent", "--host", "0.0.0.0", status=2)
    assert "both have the id" in treadle.error("serve", model, f"{model}/", status=2)
    assert "already in use" in treadle.error("serve", model, "--port", narrow.port)


def test_the_cache_is_bounded_and_sets_the_context(treadle, model):
    with serve(treadle, model, "--cache-mb", 0.0042) as server:  # four pages
        assert server.ask("/v1/models").body["data"][0]["context_length"] == 256
        request = {"prompt": list("abcdef"), "max_tokens": 1000, "ignore_eos": True}
        assert server.ask(COMPLETIONS, request).body["usage"]["total_tokens"] == 6 * 256
        assert 0 < server.ask("/health").body["cache_bytes"] <= 4200
