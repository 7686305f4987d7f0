"""Hub names: what is downloaded, where it goes, and what happens when the server misbehaves."""

import json
import shutil
import signal
import ssl
import subprocess
import threading
import time
from pathlib import Path

import pytest
from hub_server import COMMIT, Hub
from safetensors.numpy import load, save

NAME, WEIGHTS, INDEX = "owner/model", "model.safetensors", "model.safetensors.index.json"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "text.txt"
    path.write_text("A model by any other name would score the same.\n" * 4)
    return path


@pytest.fixture(scope="module")
def folder(treadle, text):
    out = text.with_name("model")
    treadle("train", text, "--out", out, "--size", "tiny", "--context", 16, "--steps", 1, "--val", "none")
    return out


@pytest.fixture(scope="module")
def expected(treadle, folder, text):
    return treadle.summary("eval", folder, text)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def cached(home):
    return home / "hub" / "models--owner--model"


@pytest.fixture
def hub(folder, cached, monkeypatch):
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    with Hub(files | {"pytorch_model.bin": b"not needed"}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.address + "/")
        yield server


def last_line(treadle, *arguments):
    return treadle(*arguments, status=1).stderr.splitlines()[-1]


def spoil_weights(hub, change, method="GET"):
    hub.spoil = lambda request, *answer: change(*answer) if request[:2] == (method, WEIGHTS) else answer


def test_a_name_is_downloaded_once_into_the_standard_cache(treadle, hub, cached, text, expected):
    result = treadle("eval", NAME, text, "--json")
    assert json.loads(result.stdout) == expected
    assert f"100%  downloading {WEIGHTS}" in result.stderr
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS]
    assert [request.file for request in hub.downloads()] == names
    assert (cached / "refs" / "main").read_text() == COMMIT
    for name in names:
        link = cached / "snapshots" / COMMIT / name
        assert link.readlink().parent == Path("../../blobs")
        assert link.read_bytes() == hub.files[name]

    hub.requests.clear()
    assert treadle.summary("eval", NAME, text, "--against", f"{NAME}@{COMMIT}")["kl"] == 0
    assert len(treadle.summary("generate", NAME, "A", "--max-tokens", 2, "--ignore-eos")["ids"]) == 2
    assert treadle.summary("inspect", NAME)["tensors"]
    treadle("train", text, "--from", NAME, "--out", "tuned", "--steps", 1, "--val", "none")
    assert hub.requests == []


def test_a_tokenizer_comes_without_its_model(treadle, hub, text, expected):
    assert treadle.summary("tokenize", NAME, text)["ids"] == list(text.read_bytes())
    treadle("train", text, "--tokenizer", NAME, "--out", "new", "--context", 16, "--dry-run")
    assert [request.file for request in hub.downloads()] == ["tokenizer.json", "tokenizer_config.json"]
    assert treadle.summary("eval", NAME, text) == expected


def test_a_path_that_exists_beats_a_name(treadle, hub, folder, text, expected):
    shutil.copytree(folder, NAME)
    assert treadle.summary("eval", NAME, text) == expected
    for path in [
        "./owner/x",
        "../x",
        "owner/x/",
        "owner/x.gguf",
        "a/b/c",
        "a--b/c",
        "a/b/../c.gguf",
        "a/b@../c",
    ]:
        assert path in treadle.error("eval", path, text)
    assert hub.requests == []


def test_one_gguf_file_comes_alone(treadle, hub, cached):
    hub.files["small/model.gguf"] = hub.files[WEIGHTS]
    treadle("inspect", f"{NAME}/small/model.gguf@v1", status=None)
    assert {request.file for request in hub.requests} == {"small/model.gguf"}
    assert (cached / "snapshots" / COMMIT / "small" / "model.gguf").read_bytes() == hub.files[WEIGHTS]
    assert (cached / "refs" / "v1").read_text() == COMMIT


def make_shards(hub, names):
    tensors = load(hub.files.pop(WEIGHTS))
    where = {tensor: names[i % len(names)] for i, tensor in enumerate(tensors)}
    hub.files |= {name: save({t: x for t, x in tensors.items() if where[t] == name}) for name in names}
    hub.files[INDEX] = json.dumps({"weight_map": where}).encode()


def test_the_index_says_which_shards_to_download(treadle, hub, text, expected):
    make_shards(hub, ["a.safetensors", "b.safetensors"])
    hub.files["stray.safetensors"] = withheld = hub.files.pop("b.safetensors")
    assert "has no b.safetensors" in last_line(treadle, "eval", NAME, text)
    hub.files["b.safetensors"] = withheld
    assert treadle.summary("eval", NAME, text) == expected
    assert [len(hub.downloads(f"{name}.safetensors")) for name in ("a", "b", "stray")] == [1, 1, 0]


def test_converting_does_not_lose_a_tokenizer_of_an_older_form(treadle, hub):
    del hub.files["tokenizer.json"]
    hub.files["tokenizer.model"] = b"pieces"
    assert "no tokenizer.json" in last_line(treadle, "convert", NAME, "out.gguf")
    treadle("convert", NAME, "out")
    assert Path("out/tokenizer.model").read_bytes() == b"pieces"


def test_a_model_that_cannot_run_is_refused_before_its_weights(treadle, hub, text):
    hub.files["config.json"] = b'{"model_type": "mamba"}'
    assert '"mamba"' in treadle.error("eval", NAME, text)
    assert not hub.downloads(WEIGHTS)
    assert treadle.summary("inspect", NAME)["tensors"]


@pytest.mark.parametrize(
    ("name", "lacking", "words"),
    [
        ("owner/other", None, "set HF_TOKEN"),
        (f"{NAME}@v2", None, "no such revision"),
        (NAME, "config.json", "OWNER/NAME/FILE.gguf"),
        (NAME, WEIGHTS, f"has no {WEIGHTS}"),
    ],
)
def test_what_the_hub_lacks_is_named(treadle, hub, text, name, lacking, words):
    hub.files.pop(lacking, None)
    assert words in treadle.error("eval", name, text)


def test_a_hub_out_of_reach_is_named(treadle, home, text):
    assert f"{NAME} (no such folder here): cannot get it from http://127.0.0.1" in treadle.error(
        "eval", NAME, text
    )
    assert not home.exists()


def test_offline_only_the_cache_is_used(treadle, hub, cached, text, expected, monkeypatch):
    treadle("inspect", NAME)
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert treadle.summary("eval", NAME, text) == expected
    (cached / "snapshots" / COMMIT / WEIGHTS).resolve().unlink()
    assert f"lacks its {WEIGHTS}; unset HF_HUB_OFFLINE" in treadle.error("eval", NAME, text)
    assert hub.requests == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    assert treadle.summary("eval", NAME, text) == expected
    assert [request.file for request in hub.downloads()] == [WEIGHTS]


def test_settings_that_another_tool_left_out_are_fetched_if_they_can_be(treadle, hub, cached, text, expected):
    treadle("inspect", NAME)
    settings = cached / "snapshots" / COMMIT / "generation_config.json"
    settings.unlink()
    hub.spoil = lambda *_: (400, {}, b"")
    assert "Using what the cache has" in treadle("eval", NAME, text).stderr
    del hub.spoil
    assert treadle.summary("eval", NAME, text) == expected
    assert settings.exists()


def test_so_are_chat_templates(treadle, hub, cached):
    names = ["chat_template.jinja", "additional_chat_templates/tool_use.jinja"]
    hub.files |= {name: f"{{{{ raise_exception('{name}') }}}}".encode() for name in names}
    treadle("inspect", NAME)
    (cached / "snapshots" / COMMIT / names[0]).unlink()
    assert f"conversation: {names[0]}" in treadle("chat", NAME, input="Hi", status=1).stderr
    assert names[1] in treadle.error("chat", NAME, "--variables", '{"tools": []}', input="Hi")


def test_the_cache_goes_where_it_is_told(treadle, hub, home, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", "elsewhere")
    treadle("inspect", NAME)
    assert Path("elsewhere/models--owner--model/refs/main").exists()
    assert not home.exists()
    monkeypatch.setenv("HF_HUB_CACHE", "elsewhere/models--owner--model/refs/main")
    assert "cannot write" in treadle.error("inspect", NAME)


def test_a_cut_transfer_is_resumed(treadle, hub, text, expected):
    third = len(hub.files[WEIGHTS]) // 3 + 1
    spoil_weights(hub, lambda status, headers, body: (status, headers, body[:third]))
    assert treadle.summary("eval", NAME, text) == expected
    assert [request.range for request in hub.downloads(WEIGHTS)] == [
        None,
        f"bytes={third}-",
        f"bytes={2 * third}-",
    ]


@pytest.mark.parametrize("ranges", ["honoured", "ignored", "refused", "misplaced"])
def test_an_interrupted_download_goes_on_in_the_next_run(treadle, hub, cached, text, expected, ranges):
    whole, released = hub.files[WEIGHTS], threading.Event()
    spoil_weights(hub, lambda status, headers, body: (status, headers, body[:5000]))
    hub.after_body = lambda request: request.file == WEIGHTS and released.wait(60)
    with subprocess.Popen([treadle.path, "inspect", NAME], stderr=subprocess.DEVNULL) as process:
        while not (
            hub.downloads(WEIGHTS) and any(p.stat().st_size for p in cached.glob("blobs/*.incomplete"))
        ):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    released.set()
    assert not (cached / "snapshots" / COMMIT / WEIGHTS).exists()

    answers = {
        "ignored": (200, {"Content-Length": len(whole)}, whole),
        "refused": (416, {}, b"no"),
        "misplaced": (206, {"Content-Range": f"bytes 7-{len(whole) - 1}/{len(whole)}"}, whole[7:]),
    }
    spoil_weights(hub, lambda *answer: answers.get(ranges, answer) if answer[0] == 206 else answer)
    assert treadle.summary("eval", NAME, text) == expected
    assert hub.downloads(WEIGHTS)[1].range
    assert not list(cached.glob("blobs/*.incomplete"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda s, h, body: (s, h | {"Content-Length": 9}, body[:9]), "size should be"),
        (lambda s, h, body: (s, h | {"Content-Length": None}, body[:9]), "size should be"),
        (lambda s, h, body: (s, h | {"Content-Length": None}, body + b"more"), "sent more than"),
        (lambda s, h, _: (s, h, b""), "cannot get it"),
        (lambda *_: (503, {}, b"busy"), "status 503"),
        (lambda *_: (302, {"Location": f"/{NAME}/resolve/main/{WEIGHTS}"}, b""), "without end"),
        (lambda *_: (302, {"Location": Path("local").resolve().as_uri()}, b""), "not https"),
    ],
)
def test_a_failed_download_leaves_no_model_and_the_next_one_works(
    treadle, hub, cached, text, expected, change, words
):
    Path("local").write_bytes(hub.files[WEIGHTS])
    spoil_weights(hub, change)
    message = last_line(treadle, "eval", NAME, text)
    assert f"{NAME}/{WEIGHTS}" in message
    assert words in message
    assert not (cached / "snapshots" / COMMIT / WEIGHTS).exists()
    del hub.spoil
    assert treadle.summary("eval", NAME, text) == expected


def test_two_commands_at_once_download_it_once(treadle, hub):
    command = [treadle.path, "inspect", NAME]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert len(hub.downloads(WEIGHTS)) == 1


@pytest.mark.parametrize(
    "header",
    [
        {"ETag": '"../../../../out"'},
        {"ETag": None},
        {"X-Repo-Commit": "../../../../out"},
        {"X-Repo-Commit": COMMIT + "0"},
    ],
    ids=str,
)
def test_what_the_server_says_cannot_lead_out_of_the_cache(treadle, hub, tmp_path, header):
    hub.spoil = lambda _, status, headers, body: (status, headers | header, body)
    assert "no usable" in treadle.error("inspect", NAME)
    assert list(tmp_path.iterdir()) == []


def test_nor_can_what_the_index_says(treadle, hub):
    make_shards(hub, ["../../../../out.safetensors"])
    assert "no plain file name" in treadle.error("inspect", NAME)
    assert not any("out" in request.file for request in hub.requests)


@pytest.mark.parametrize("source", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "file", "named file"])
def test_the_token_goes_to_the_hub_and_nowhere_else(treadle, hub, home, text, expected, monkeypatch, source):
    hub.token = "hf_secret"
    assert "set HF_TOKEN" in treadle.error("eval", NAME, text)
    home.mkdir()
    (home / "token").write_text("hf_secret\n" if source == "file" else "hf_outranked")
    if source == "named file":
        (home / "other").write_text("hf_secret")
        monkeypatch.setenv("HOME", str(home))
        monkeypatch.setenv("HF_TOKEN_PATH", "~/other")
    elif source != "file":
        monkeypatch.setenv(source, "hf_secret")
    with Hub(hub.files) as hub.storage:
        assert treadle.summary("eval", "former/model", text) == expected
        assert hub.storage.requests == [("GET", WEIGHTS, None, None)]
    assert "hf_secret" not in treadle.error("eval", "owner/other", text)


def test_a_proxy_is_used(treadle, hub, monkeypatch):
    with Hub(hub.files) as proxy:
        monkeypatch.setenv("http_proxy", proxy.address)
        treadle("inspect", NAME)
        assert proxy.downloads(WEIGHTS)
        assert hub.requests == []


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_certificates_are_checked_and_https_is_never_left(treadle, hub, monkeypatch, variable):
    request = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out own.pem -subj /CN=hub"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    certificates = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificates.load_cert_chain("own.pem", "key.pem")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    with Hub(hub.files, certificates) as secure:
        monkeypatch.setenv("HF_ENDPOINT", secure.address)
        assert "certificate" in treadle.error("inspect", NAME)
        monkeypatch.setenv(variable, "own.pem")
        secure.storage = hub
        assert "not https" in treadle.error("inspect", NAME)
        assert hub.requests == []
        secure.storage = None
        treadle("inspect", NAME)


def test_libcurl_is_loaded_only_to_download(treadle, hub, monkeypatch):
    monkeypatch.setenv("LD_DEBUG", "files")
    assert "libcurl" in treadle("inspect", NAME).stderr
    assert "libcurl" not in treadle("inspect", NAME).stderr


@pytest.fixture
def adapter(treadle, folder, text, tmp_path):
    out = tmp_path / "adapter"
    treadle("train", text, "--from", folder, "--lora", 2, "--out", out, "--steps", 1, "--val", "none")
    return out


def serve(hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def name_base(adapter, **settings):
    config = adapter / "adapter_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": NAME} | settings)
    )


def test_an_adapter_goes_by_name(treadle, hub, adapter, text):
    serve(hub, adapter)
    assert treadle.summary("eval", NAME, text) == treadle.summary("eval", adapter, text)


def test_so_does_its_base_at_the_revision_that_it_names(treadle, hub, cached, adapter, text):
    expected = treadle.summary("eval", adapter, text)
    name_base(adapter)
    assert treadle.summary("eval", adapter, text) == expected
    assert "lora_A" in treadle("inspect", adapter, "--dot").stdout
    name_base(adapter, revision="v1")
    assert treadle.summary("eval", adapter, text) == expected
    assert (cached / "refs" / "v1").exists()


def test_an_adapter_that_peft_cached_gets_its_own_template(treadle, hub, cached, adapter):
    (adapter / "chat_template.jinja").write_text("{{ raise_exception('its own') }}")
    serve(hub, adapter)
    treadle("inspect", NAME)
    for path in (cached / "snapshots" / COMMIT).iterdir():
        if not path.name.startswith("adapter_"):
            path.unlink()
    assert "its own" in treadle.error("chat", NAME, input="Hi")


def test_an_adapter_with_no_tokenizer_stands_for_its_base(treadle, hub, adapter, text):
    serve(hub, adapter)
    del hub.files["tokenizer.json"]
    assert treadle.summary("tokenize", NAME, text)["ids"] == list(text.read_bytes())
