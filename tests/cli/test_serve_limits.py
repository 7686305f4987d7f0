"""The limits on one request to `treadle serve`: each allows what it states, and refuses more."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from serving import CHAT, COMPLETIONS, HELLO, LONG_CONTEXT, REPLY, TEMPLATE, serve, wait_until, write_greeter

MIB = 1 << 20
GREETING = {"model": "short", "messages": HELLO}
HUGE = json.dumps(GREETING | {"metadata": [0.5] * 999_000}).encode()


@pytest.fixture(scope="module")
def server(treadle, tmp_path_factory):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))

    folder = tmp_path_factory.mktemp("models")
    models = [write_greeter(folder / "short"), write_greeter(folder / "long", LONG_CONTEXT)]
    forgetful = write_greeter(folder / "forgetful")
    (forgetful / "chat_template.jinja").write_text(TEMPLATE.replace("in messages", "in messages[-2:]"))
    with serve(treadle, *models, forgetful, preexec_fn=cap_memory) as running:
        yield running


def refusal(server, path, request):
    response = server.ask(path, request)
    assert response.status == 400
    return response.body["error"]["message"]


def test_a_body_is_bounded_in_bytes_and_values(server):
    request = b"\xef\xbb\xbf" + json.dumps(GREETING).encode()
    assert server.ask(CHAT, request.ljust(8 * MIB)).status == 200
    assert server.ask(CHAT, request.ljust(8 * MIB + 1)).status == 413
    assert server.ask(CHAT, iter([request, b" " * (8 * MIB)])).status == 413
    assert server.ask(CHAT, {"metadata": [{}] * 100_000}).status == 413
    assert server.ask(CHAT, {"metadata": [0] * 1_000_001}).status == 413
    assert server.ask(CHAT, GREETING | {"user": '"[,' * 1_000_001}).status == 200
    assert server.ask(CHAT, b"", {"Content-Length": str(1 << 40)}).status == 413


def test_headers_are_bounded(server):
    assert server.ask(CHAT, GREETING, {"Cookie": "a=" + "b" * 12_000}).status == 200
    assert server.ask(CHAT, GREETING, {"Padding": "a" * 30_000}).status == 200
    assert server.ask("/health", headers={"Padding": "a" * 33_000}).status == 431


@pytest.mark.parametrize(
    ("name", "most", "make"),
    [
        ("messages", 32768, lambda count: HELLO * count),
        ("stop", 64, lambda count: ["x" * 1024] * count),
        ("stop", 1024, lambda count: "x" * count),
        ("n", 128, lambda count: count),
        ("chat_template_kwargs", 256, lambda count: {f"v{i}": i for i in range(count)}),
    ],
)
def test_a_count_may_reach_its_limit_and_not_pass_it(server, name, most, make):
    request = GREETING | {"model": "forgetful"}
    assert server.ask(CHAT, request | {name: make(most)}).body["choices"][-1]["message"]["content"] == REPLY
    assert str(most) in refusal(server, CHAT, request | {name: make(most + 1)})


def test_a_text_far_past_the_context_is_refused_before_it_is_tokenized(server):
    def complaint(prompt):
        return refusal(server, COMPLETIONS, {"model": "short", "prompt": prompt})

    assert "has 4096 tokens" in complaint("a" * 32 * 128)
    assert "has 4097 bytes" in complaint("a" * (32 * 128 + 1))
    assert "has 999 tokens" in complaint(["a" * 999, "a" * MIB])
    huge = [{"role": "user", "content": "a" * (7 * MIB)}]
    assert "bytes; shorten it" in refusal(server, CHAT, GREETING | {"messages": huge})
    assert server.ask(CHAT, {"model": "forgetful", "messages": huge + HELLO * 2}).status == 200


def test_a_reply_that_would_be_huge_is_refused(server):
    request = {"model": "long", "prompt": "\n", "logprobs": 20, "n": 100, "stop": "!"}
    assert server.ask(COMPLETIONS, request | {"max_tokens": 2000}).status == 200
    assert "is 200000" in refusal(server, COMPLETIONS, request | {"max_tokens": 2001})
    assert "is 200000" in refusal(server, COMPLETIONS, request | {"prompt": "a" * 2000, "echo": True})
    echo = {"model": "long", "prompt": "a" * MIB, "echo": True, "max_tokens": 0, "n": 65}
    assert "64 MiB" in refusal(server, COMPLETIONS, echo)
    unbounded = {"model": "long", "messages": HELLO, "logprobs": True, "top_logprobs": 20, "n": 100}
    assert server.ask(CHAT, unbounded).status == 200


def test_many_choices_hold_up_no_later_request_and_no_copies_of_their_prompt(server):
    with server.begin(COMPLETIONS, {"model": "long", "prompt": "a" * (LONG_CONTEXT - 1), "n": 128}):
        wait_until(lambda: server.ask("/health").body["waiting"] == 127)  # whose copies would take 1 GiB
    server.await_load(running=0)
    many = {"model": "long", "prompt": "a", "n": 128, "max_tokens": 2000, "ignore_eos": True}
    with server.begin(COMPLETIONS, many):
        wait_until(lambda: server.ask("/health").body["running"] > 0)
        assert server.ask(CHAT, GREETING | {"model": "long"}).status == 200
        assert server.ask("/health").body["waiting"] > 0


def test_a_huge_request_leaves_no_memory_taken(server):
    before = server.status("VmRSS")
    assert server.ask(CHAT, HUGE).status == 200
    assert server.status("VmRSS") - before < 20_000


def test_huge_requests_hold_up_no_small_one(server):
    with ThreadPoolExecutor(6) as pool:
        replies = [pool.submit(server.ask, CHAT, HUGE) for _ in range(6)]
        wait_until(lambda: any(reply.done() for reply in replies))
        for _ in range(5):  # in one line with the huge ones, each would wait for one of those
            assert server.ask(CHAT, GREETING).status == 200
        assert not all(reply.done() for reply in replies)
    assert [reply.result().status for reply in replies] == [200] * 6
