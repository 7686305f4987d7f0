"""Past each limit of docs/limits.md the refusal is clear, and comes within a cap on memory and CPU time."""

import json
import os
import resource
import shutil
import struct

import numpy as np
import pytest
from bigrams import noise, write_bigram
from onnx import TensorProto, helper

from training import SMALL, chat, write_records

MIB = 1 << 20
CPU_SECONDS = 20  # many times what any of these takes
ONE_THREAD = ["--threads", 1]


def capped(mebibytes):
    """Options for a command that has so much address space."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (mebibytes * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)

    environment = {name: value for name, value in os.environ.items() if name != "MALLOC_PERTURB_"}
    return {"preexec_fn": cap, "env": environment}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_bigram(tmp_path_factory.mktemp("limits") / "model", noise(0))


@pytest.fixture(autouse=True)
def folder(original, tmp_path, monkeypatch):
    """The current folder, which has a model, and is emptied of the large files afterwards."""
    shutil.copytree(original, tmp_path / "model")
    np.save(tmp_path / "x.npy", np.ones(4, np.float32))
    write_records(tmp_path / "chat.jsonl", [chat("Q", "A")])
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    shutil.rmtree(tmp_path)


def put(name, content, size=0):
    """With `size`, zeros that take no room on the disk follow."""
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
        file.truncate(max(size, file.tell()))
    return name


def safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode()


def gguf(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def gguf_text(text):
    return struct.pack("<Q", len(text)) + text


def npy(header):
    return b"\x93NUMPY\x02\0" + struct.pack("<I", len(header)) + header.encode()


ARRAY, TEXT = 9, 8  # GGUF's types
TERABYTE = 1 << 40


@pytest.mark.parametrize(
    ("content", "size", "words"),
    [
        (struct.pack("<Q", 10**9) + b"{", 2 * 10**9, "limit of 100000000 bytes"),
        (safetensors('{"a":' * 200), 0, "limit of 128 levels"),
        (safetensors(json.dumps({"a": {"dtype": "U8", "shape": [1] * 9}})), 0, "at most 8"),
        (gguf(300_001, 0), 0, "limits are 10000 and 300000"),
        (gguf(0, 10_001), 0, "limits are 10000 and 300000"),
        (gguf(0, 1, gguf_text(b"k") + struct.pack("<IQ", TEXT, 1 << 30)), 1 << 31, "limit of 268435456"),
        (gguf(0, 1, gguf_text(b"k" * 1024)), 0, "too long"),
        (gguf(0, 1, gguf_text(b"k") + b"\x09\0\0\0" + struct.pack("<IQ", ARRAY, 1) * 99), 0, "8 arrays"),
        (b"\x93NUMPY\x02\0" + struct.pack("<I", 1 << 30), 1 << 31, "the limit is 1048576"),
        (npy(str({"descr": "<f4", "fortran_order": False, "shape": (1,) * 9})), 999, "at most 8"),
        (npy(str({"descr": "<f4", "fortran_order": False, "shape": (TERABYTE,)})), 0, "cut short"),
        (npy(str({"descr": "<f4", "fortran_order": False, "shape": (TERABYTE,) * 2})), 0, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_of_tensors(treadle, content, size, words):
    message = treadle.error("inspect", put("file", content, size), **capped(128))
    assert "file: " in message
    assert words in message


def delimited(number, content):
    """A field of a protocol buffer."""
    length, prefix = len(content), bytes([number << 3 | 2])
    while length > 127:
        prefix, length = prefix + bytes([length & 127 | 128]), length >> 7
    return prefix + bytes([length]) + content


def onnx_model(nodes, **options):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    return helper.make_model(helper.make_graph(nodes, "g", [x], [y]), opset_imports=opsets, **options)


def run_onnx(treadle, content, mebibytes=128):
    command = ["run", put("model.onnx", content), "x.npy", "--out", "out", *ONE_THREAD]
    return treadle.error(*command, **capped(mebibytes))


def test_onnx_nodes(treadle):
    assert "limit of 1048576 nodes" in run_onnx(treadle, delimited(7, delimited(1, b"") * 5_000_000))


def test_onnx_functions_that_call_each_other(treadle):
    def calls(level, times):
        return [helper.make_node(f"f{level}", ["x"], [name], domain="own") for name in "yz"[:times]]

    def model(depth, times):
        opsets = onnx_model([]).opset_import
        bodies = [
            [helper.make_node("Identity", ["x"], ["y"])],
            *(calls(level, times) for level in range(depth)),
        ]
        functions = [helper.make_function("own", f"f{i}", "x", "y", b, opsets) for i, b in enumerate(bodies)]
        return onnx_model(calls(depth, 1), functions=functions).SerializeToString()

    assert "more than 32 deep" in run_onnx(treadle, model(40, 1))
    assert "limit of 1048576 nodes" in run_onnx(treadle, model(30, 2), 1024)


@pytest.mark.parametrize(
    ("item", "count", "mebibytes", "words"),
    [("0,", 6_000_000, 640, "limit of 5000000 values"), ("[],", 6_000_000, 256, "limit of 1000000 objects")],
)
def test_values_in_json(treadle, item, count, mebibytes, words):
    put("model/config.json", '{"a": [' + item * count + "0]}")
    message = treadle.error("generate", "model", "A", *ONE_THREAD, **capped(mebibytes))
    assert "config.json: " in message
    assert words in message


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors.index.json"])
def test_size_of_json(treadle, name):
    put(f"model/{name}", "{", 1 << 31)
    message = treadle.error("generate", "model", "A", *ONE_THREAD, **capped(128))
    assert f"{name}: larger than the limit of 268435456 bytes" in message


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("num_hidden_layers", 1025, "1024"),
        ("hidden_size", 2**24 + 1, "at most 16777216"),
        ("max_position_embeddings", 2**40, "at most 16777216"),
        ("vocab_size", 2**24, "[16777216, 257]"),
    ],
)
def test_sizes_in_a_config(treadle, folder, setting, value, words):
    config = json.loads((folder / "model/config.json").read_text())
    put("model/config.json", json.dumps(config | {setting: value}))
    assert words in treadle.error("generate", "model", "A", *ONE_THREAD, **capped(128))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("a" * (MIB + 1), "limit of 1048576 bytes"),
        ("{{" + "(" * 999 + ")" * 999 + "}}", "limit of 256 levels"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 256 levels"),
        ("{{ range(100001) }}", "at most 100000"),
        ("{{ 'a' * 10000000000 }}", "limit of"),
        (
            "{% set s = 'a' * 9999999 %}{% for i in range(99999) %}{{ 'b' in s }}{% endfor %}",
            "50000000 steps",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_templates(treadle, source, words):
    put("model/chat_template.jinja", source)
    assert words in treadle.error("eval", "model", "chat.jsonl", *ONE_THREAD, **capped(384))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (" " * 65536, "65536 bytes"),
        ("y = " + "(" * 999, "256 deep"),
        ("".join(f"float v{i} = x;" for i in range(1100)), "1024 names"),
        ("float v[4096]; float w[4096]; y = x;", "4096 elements"),
        (
            "float v[60]; for (i in v) v[i] = x + i;" + "v = v * v + 1;" * 999 + "y = v[0];",
            "16384 operations",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_kernels(treadle, body, words):
    command = ["kernel", put("k.kernel", f"kernel k(x) -> y {{ {body} }}"), "x.npy", "--out", "out"]
    assert words in treadle(*command, *ONE_THREAD, status=1, **capped(128)).stderr


@pytest.mark.parametrize(
    ("name", "start", "words"),
    [
        ("a.jsonl", '{"text": "a"}\n{"text": "', "a.jsonl:2: the record is larger than the limit of 64 MiB"),
        ("a.csv", 'text\na\n"', "a.csv:3: a cell is larger than the limit of 64 MiB"),
        ("a.csv", "a," * MIB, "a.csv:1: the header does not end within the limit of 256 KiB"),
        ("a.jsonl", json.dumps(chat(*"QA" * 5001)) + "\n", "a.jsonl:1: the record has 10002 messages"),
        ("a.jsonl", '{"text": ' + "[" * 999 + "]" * 999 + "}\n", "limit of 128 levels"),
    ],
    ids=lambda value: value[-20:],
)
def test_records(treadle, name, start, words):
    put(name, start + "a" * 9999, 1 << 31)
    assert words in treadle.error("eval", "model", name, *ONE_THREAD, **capped(320))


@pytest.mark.parametrize("command", [["generate", "model", "-"], ["chat", "model"]])
def test_standard_input_that_never_ends(treadle, command):
    with open("/dev/zero", "rb") as endless:
        assert (
            "16 MiB at most" in treadle(*command, *ONE_THREAD, status=1, stdin=endless, **capped(128)).stderr
        )


@pytest.mark.parametrize(
    ("name", "line", "options"),
    [
        ("a.jsonl", '{"text": "' + "loom " * 2000 + '"}\n', []),  # two million examples, once they are split
        ("a.txt", "織機織機。\n\n", ["--vocab", 260]),  # with no place where it can be cut exactly
    ],
    ids=["records", "text"],
)
def test_training_takes_less_memory_than_the_ids_of_its_corpus(treadle, name, line, options):
    put(name, line * (32 * MIB // len(line.encode())))
    command = ["train", name, "--out", "out", *SMALL, "--steps", 1, "--val", "none", *options, *ONE_THREAD]
    assert treadle.summary(*command, **capped(112))["steps"] == 1
