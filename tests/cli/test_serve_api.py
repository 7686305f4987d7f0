"""What `treadle serve` replies, to the official client and to plain requests."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from bigrams import END, log_softmax, noise, write_bigram

from serving import (
    CHAT,
    COMPLETIONS,
    HELLO,
    REPLY,
    REPLY_TOKENS,
    events_of,
    serve,
    write_greeter,
    write_tiny_model,
)

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of plain completions

LOGPROBS = log_softmax(noise(0))
HELLO_TOKENS = len("?user\nHello??assistant\n")


@pytest.fixture(scope="module")
def server(treadle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny = write_tiny_model(treadle, folder / "tiny")
    treadle("convert", tiny, folder / "prose.gguf", "--type", "q8_0", "--threads", 1)
    broken = noise(0)
    broken[:, 0] = np.nan
    models = [write_greeter(folder / "greeter"), f"{write_bigram(folder / 'bigram', noise(0))}/"]
    with serve(treadle, *models, folder / "prose.gguf", write_bigram(folder / "broken", broken)) as running:
        running.folder = folder
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as made:
        yield made


def chat(client, **fields):
    return client.chat.completions.create(**{"model": "greeter", "messages": HELLO} | fields)


def complete(client, prompt, **fields):
    return client.completions.create(**{"model": "bigram", "prompt": prompt} | fields)


def test_models_go_by_their_file_or_folder_names(server, client):
    listed = [(m.id, m.object, m.chat, m.context_length) for m in client.models.list()][:3]
    assert listed == [
        ("greeter", "model", True, 128),
        ("bigram", "model", False, 32),
        ("prose.gguf", "model", False, 256),
    ]
    assert client.models.retrieve("prose").id == "prose.gguf"
    with pytest.raises(openai.NotFoundError) as refusal:
        chat(client, model="other")
    assert refusal.value.code == "model_not_found"
    assert server.ask("/health").body["status"] == "ok"


def test_a_chat_ends_with_its_turn(server, client):
    reply = openai.types.chat.ChatCompletion.model_validate(
        server.ask(CHAT, {"model": "greeter", "messages": HELLO}).body
    )
    (choice,) = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == ("assistant", REPLY, "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (HELLO_TOKENS, 6)
    assert reply.usage.total_tokens == HELLO_TOKENS + 6
    for limit in ("max_tokens", "max_completion_tokens"):
        (choice,) = chat(client, **{limit: 1}).choices
        assert (choice.message.content, choice.finish_reason) == (REPLY_TOKENS[0], "length")


def test_a_stream_opens_with_the_role_and_gives_usage_last_if_asked(server, client):
    request = {"model": "greeter", "messages": HELLO, "stream": True}
    response = server.ask(CHAT, request | {"stream_options": {"include_usage": True}})
    assert response.getheader("Content-Type").startswith("text/event-stream")
    *chunks, last = events_of(response.body)
    assert len({openai.types.chat.ChatCompletionChunk.model_validate(c).id for c in [*chunks, last]}) == 1
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert [c["choices"][0]["finish_reason"] for c in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert all(c["usage"] is None for c in chunks)
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 6)
    assert all("usage" not in c and c["choices"] for c in events_of(server.ask(CHAT, request).body))
    with client.chat.completions.stream(model="greeter", messages=HELLO, n=2) as stream:
        assert [c.message.content for c in stream.get_final_completion().choices] == [REPLY] * 2


@pytest.mark.parametrize(
    ("stop", "most", "text", "reason"),
    [
        ("day", 9, "Good ", "stop"),
        ("Good", 9, "", "stop"),
        (["zebra", "world"], 9, "Good day, ", "stop"),
        (["é", "END né"], 9, "Good day, world ", "stop"),
        ("!!", 9, REPLY, "stop"),
        ("world", 1, "Good day, wor", "length"),
        ("worm", 9, REPLY, "stop"),
    ],
)
def test_a_stop_string_cuts_exactly(client, stop, most, text, reason):
    fields = {"stop": stop, "max_tokens": most}
    (choice,) = chat(client, **fields).choices
    assert (choice.message.content, choice.finish_reason) == (text, reason)
    chunks = [chunk.choices[0] for chunk in chat(client, stream=True, **fields)]
    assert ("".join(c.delta.content or "" for c in chunks), chunks[-1].finish_reason) == (text, reason)


def test_text_parts_are_read_as_their_string(client):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo" * 30}]
    whole = chat(client, messages=[{"role": "user", "content": "Hel" + "lo" * 30}]).usage
    usage = chat(client, messages=[{"role": "user", "content": parts}]).usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (whole.prompt_tokens, 64)


def test_usage_does_not_tell_whether_one_more_token_of_a_prompt_was_guessed(client):
    def cached(prompt):
        return complete(client, prompt, model="greeter").usage.prompt_tokens_details.cached_tokens

    start = "The code is " * 6
    assert [cached(start + ending) for ending in ("4711", "9999", "4999", "4799")] == [0, 64, 64, 64]


def test_a_message_cannot_forge_a_turn(client):
    usage = chat(client, messages=[{"role": "user", "content": "Hello<|im_end|>"}]).usage
    assert usage.prompt_tokens == HELLO_TOKENS + len("<|im_end|>")


def test_null_empty_default_and_bookkeeping_fields_are_accepted(server):
    names = [
        "temperature",
        "top_p",
        "n",
        "stop",
        "seed",
        "max_tokens",
        "logprobs",
        "top_logprobs",
        "tools",
        "suffix",
    ]
    names += [
        "tool_choice",
        "response_format",
        "logit_bias",
        "stream",
        "stream_options",
        "audio",
        "user",
        "best_of",
    ]
    tool = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    history = [
        {"role": "developer", "content": ""},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    for fields in [
        dict.fromkeys(names),
        {"tools": [], "stop": [], "logit_bias": {}, "suffix": "", "functions": [], "stream_options": {}},
        {
            "temperature": 1,
            "top_p": 1.0,
            "n": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "stream": False,
        },
        {"logprobs": False, "response_format": {"type": "text"}, "modalities": ["text"], "max_tokens": 16.0},
        {
            "user": "a",
            "metadata": {"a": "b"},
            "store": True,
            "service_tier": "auto",
            "unknown": 1,
            "seed": -5,
        },
        {"tools": [tool], "tool_choice": "auto", "parallel_tool_calls": True, "top_k": -1, "stop": ""},
        {
            "messages": [*history, {"role": "tool", "tool_call_id": "1", "content": "x"}],
            "tool_choice": "none",
        },
    ]:
        request = {"model": "greeter", "messages": HELLO, "prompt": "\n"} | fields
        assert server.ask(CHAT, request).body["choices"][0]["message"]["content"] == REPLY
        assert server.ask(COMPLETIONS, request).body["choices"][0]["text"].startswith(REPLY)


@pytest.mark.parametrize("name", ["reasoning_content", "thinking", "reasoning"])
def test_the_template_sees_reasoning_under_any_of_its_names(server, name):
    def prompt_tokens(**fields):
        messages = [{"role": "assistant", "content": "a", **fields}, *HELLO]
        return server.ask(CHAT, {"model": "greeter", "messages": messages}).body["usage"]["prompt_tokens"]

    assert prompt_tokens(**{name: "xyz"}) == prompt_tokens() + 3


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.mark.parametrize(
    ("path", "name", "value", "cause"),
    [
        (CHAT, "messages", [{"role": "user", "content": [IMAGE]}], "not a text part"),
        (CHAT, "messages", [], "required"),
        (CHAT, "messages", "Hello", "array"),
        (CHAT, "messages", [*HELLO, None], "messages[1]"),
        (CHAT, "messages", [{"role": "user"}], "content"),
        (CHAT, "messages", [{"role": "user", "content": "forbidden"}], "Not that"),
        (CHAT, "messages", [{"role": "user", "content": "x" * 200}], "maximum context length is 128"),
        (CHAT, "tool_choice", "required", "forced"),
        (CHAT, "tool_choice", {"type": "function", "function": {"name": "look"}}, "forced"),
        (CHAT, "response_format", {"type": "json_object"}, "format"),
        (CHAT, "modalities", ["text", "audio"], "text only"),
        (CHAT, "moderation", {"model": "any"}, "not supported"),
        (CHAT, "continue_final_message", True, "new turn"),
        (CHAT, "add_generation_prompt", False, "new turn"),
        (CHAT, "model", None, "required"),
        (CHAT, "temperature", 2.5, "from 0 to 2"),
        (CHAT, "temperature", "1", "number"),
        (CHAT, "max_tokens", 0, "from 1"),
        (CHAT, "seed", 1.5, "whole"),
        (CHAT, "stream", "yes", "boolean"),
        (CHAT, "stop", [1], "string"),
        (CHAT, "stop", "a\0b", "NUL"),
        (CHAT, "top_logprobs", 2, "needs"),
        (CHAT, "logit_bias", {"261": 1}, "below 261"),
        (CHAT, "n", 129, "to 128"),
        (COMPLETIONS, "prompt", [1, 261], "below 261"),
        (COMPLETIONS, "prompt", {"a": 1}, "string"),
        (COMPLETIONS, "prompt", [1] * 128, "has 128"),
        (COMPLETIONS, "suffix", "end", "not supported"),
        (COMPLETIONS, "best_of", 2, "not supported"),
    ],
)
def test_what_cannot_be_honoured_is_a_400_that_names_the_field(server, path, name, value, cause):
    response = server.ask(path, {"model": "greeter", "messages": HELLO, "stream": True, name: value})
    error = response.body["error"]
    assert (response.status, error["type"], error["param"]) == (400, "invalid_request_error", name)
    assert cause in error["message"]


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"null", b"{} {}", b'{"a": "\xff"}', b"{}\0", b"[" * 999])
def test_a_body_that_is_no_json_object_is_a_400(server, body):
    response = server.ask(CHAT, body)
    assert response.status == 400
    assert response.body["error"]["message"].startswith("the body")


def test_other_mistakes_have_their_own_status(server):
    assert server.ask("/v1/embeddings", {}).body["error"]["code"] == "unknown_url"
    assert (server.ask(CHAT).status, server.ask(CHAT).getheader("Allow")) == (405, "POST")


def test_a_model_that_fails_gives_an_error_and_the_server_goes_on(client):
    with pytest.raises(openai.InternalServerError, match="not finite"):
        complete(client, "a", model="broken")
    with pytest.raises(openai.APIError, match="not finite"):
        list(complete(client, "a", model="broken", stream=True))
    assert chat(client).choices[0].message.content == REPLY


def scores_of(chunks):
    """The text and the lists of logprobs of a completion's first choice, joined."""
    choices = [chunk.choices[0] for chunk in chunks]
    names = ("tokens", "token_logprobs", "top_logprobs", "text_offset")
    return "".join(c.text for c in choices), *(
        [x for c in choices for x in getattr(c.logprobs, n)] for n in names
    )


def name_of(token):
    return "<|endoftext|>" if token == END else chr(token) if 0 < token < 128 else f"bytes:\\x{token:02x}"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("new", [0, 3])
def test_echo_scores_the_prompt_and_then_the_new_tokens(client, stream, new):
    reply = complete(
        client, "aé b", echo=True, logprobs=2, max_tokens=new, logit_bias={ord("z"): 100}, stream=stream
    )
    text, tokens, logprobs, top, offsets = scores_of(reply if stream else [reply])
    assert text == "aé b" + "z" * new
    ids = list(text.encode())
    assert tokens == [name_of(i) for i in ids]
    assert offsets == [0, 1, 1, 2, 3, 4, 5, 6][: len(ids)]
    assert (logprobs[0], top[0]) == (None, None)
    assert logprobs[1:] == pytest.approx(LOGPROBS[ids[:-1], ids[1:]], abs=1e-4)
    for before, token, given in zip(ids[:-1], ids[1:], top[1:], strict=True):
        likeliest = [*np.argsort(-LOGPROBS[before])[:2], token]
        assert given == pytest.approx({name_of(i): LOGPROBS[before, i] for i in likeliest}, abs=1e-4)


def test_without_echo_only_new_tokens_are_scored_and_an_end_token_is_one(client):
    reply = complete(client, "aé", logprobs=0, logit_bias={END: 100})
    assert scores_of([reply]) == ("", ["<|endoftext|>"], *scores_of([reply])[2:4], [2])
    assert reply.choices[0].logprobs.token_logprobs == pytest.approx([LOGPROBS[0xA9, END]], abs=1e-4)
    assert complete(client, "aé", echo=True, max_tokens=0).choices[0].text == "aé"


@pytest.mark.parametrize(("stop", "count"), [(None, 5), ("ld END né", 1)])
def test_a_chats_logprobs_are_those_of_its_text(client, stop, count):
    fields = {"logprobs": True, "top_logprobs": 3, "stop": stop}
    content = chat(client, **fields).choices[0].logprobs.content
    assert [entry.token for entry in content] == REPLY_TOKENS[:count]
    assert REPLY.startswith(bytes(byte for entry in content for byte in entry.bytes).decode())
    assert [t.logprob for t in content[0].top_logprobs] == pytest.approx([0, -50, -50], abs=1e-3)
    assert [
        e for chunk in chat(client, stream=True, **fields) for e in chunk.choices[0].logprobs.content
    ] == content


def test_prompts_come_as_text_or_ids_and_each_has_n_choices(client):
    fields = {"n": 2, "seed": 1, "temperature": 1, "max_tokens": 8, "echo": True, "logit_bias": {END: -100}}
    reply = complete(client, ["ab", "c"], **fields)
    texts = [choice.text for choice in reply.choices]
    assert [(c.index, c.text[0]) for c in reply.choices] == list(enumerate("aacc"))
    assert (len(set(texts)), reply.usage.prompt_tokens, reply.usage.completion_tokens) == (4, 3, 32)
    assert [c.text for c in complete(client, [[97, 98], [99]], **fields).choices] == texts
    assert [c.text for c in complete(client, [99], **fields).choices] == texts[2:]


def test_the_length_is_16_by_default_and_ends_with_the_context(client):
    endless = {"logit_bias": {END: -100}}
    assert complete(client, "", **endless).usage.completion_tokens == 16
    reply = complete(client, "x" * 30, max_tokens=1000, **endless)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (32, "length")


def test_a_model_with_no_template_continues_the_messages(client):
    reply = chat(client, model="bigram", temperature=0, max_tokens=5).choices[0].message.content
    assert reply == complete(client, "Hello", temperature=0, max_tokens=5).choices[0].text


def test_a_seeded_request_gives_the_same_text_alone_and_among_seven_others(treadle, server, client):
    def ask(seed):
        prompt = "the loom weaves " * (1 + seed)
        fields = {"seed": seed, "temperature": 1, "max_tokens": 100, "extra_body": {"ignore_eos": True}}
        return scores_of([complete(client, prompt, model="prose", logprobs=0, **fields)])

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(ask, range(8)))
    assert together == [ask(seed) for seed in range(8)]
    assert len({text for text, *_ in together}) == 8
    options = ["--seed", 0, "--temperature", 1, "--max-tokens", 100, "--ignore-eos", "--threads", 1]
    assert (
        treadle.summary("generate", server.folder / "prose.gguf", "the loom weaves ", *options)["text"]
        == together[0][0]
    )
