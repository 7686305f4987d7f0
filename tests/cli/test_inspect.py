"""`treadle inspect`, on files that the safetensors and numpy packages wrote."""

import json
import os
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from training import SMALL, write_prose

DTYPES = {
    "f32": "float32", "f64": "float64", "f16": "float16", "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}  # fmt: skip


def listed(summary):
    return {t["name"]: (t["dtype"], tuple(t["shape"]), t["bytes"]) for t in summary["tensors"]}


def zeros(*shape):
    return np.zeros(shape, np.float32)


def test_safetensors_lists_every_dtype_and_the_metadata(treadle, tmp_path):
    shapes = [(), (0, 3), (5,), (2, 3, 4)]
    arrays = {name: np.ones(shapes[i % 4], dtype) for i, (name, dtype) in enumerate(DTYPES.items())}
    metadata = {"format": "pt", "note": 'café "quoted"\n😀'}
    save_file(arrays, tmp_path / "all.safetensors", metadata)
    summary = treadle.summary("inspect", tmp_path / "all.safetensors")
    assert listed(summary) == {name: (name, a.shape, a.nbytes) for name, a in arrays.items()}
    assert summary["metadata"] == metadata
    assert summary["elements"] == sum(a.size for a in arrays.values())
    assert summary["bytes"] == sum(a.nbytes for a in arrays.values())


def test_a_file_of_no_tensors_is_listed(treadle, tmp_path):
    save_file({}, tmp_path / "none.safetensors")
    assert treadle.summary("inspect", tmp_path / "none.safetensors")["tensors"] == []


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("name", DTYPES)
def test_npy_is_listed_in_numpys_order(treadle, tmp_path, name, version):
    array = np.zeros((2, 3, 4), np.dtype(DTYPES[name]).newbyteorder(">"), order="F")
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert listed(treadle.summary("inspect", tmp_path / "x.npy")) == {
        "array": (name, (2, 3, 4), array.nbytes)
    }


def test_a_huge_file_is_listed_from_its_header_alone(treadle, tmp_path):
    with open(tmp_path / "huge.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (2**36,)}
        )
        file.truncate(file.tell() + 2**36)
    two_cpu_seconds = ["prlimit", "--cpu=2"]  # too few to read it all
    assert "68.7 GB" in treadle("inspect", tmp_path / "huge.npy", under=two_cpu_seconds).stdout


@pytest.fixture
def folder(tmp_path):
    shards = {
        "one.safetensors": {"wte.weight": zeros(10, 4), "h.0.attn.bias": zeros(1, 1, 8, 8)},
        "two.safetensors": {"h.0.attn.c_attn.bias": zeros(12), "lm_head.weight": zeros(10, 4)},
    }
    for name, tensors in shards.items():
        save_file(tensors, tmp_path / name)
    weight_map = {tensor: name for name, tensors in shards.items() for tensor in tensors}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 4, "limits": [0.5, float("inf")]}
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8-sig", newline="\r\n")
    return tmp_path


def test_a_folder_counts_neither_masks_nor_a_tied_copy_as_parameters(treadle, folder):
    summary = treadle.summary("inspect", folder)
    assert (len(summary["tensors"]), summary["elements"], summary["parameters"]) == (4, 156, 52)
    assert summary["config"] == {"model_type": "gpt2", "n_layer": 1, "n_embd": 4, "limits": [0.5, None]}
    rows = [line.split() for line in treadle("inspect", folder).stdout.splitlines()]
    assert ["family", "gpt2"] in rows
    assert ["wte.weight", "f32", "[10,", "4]", "160", "B"] in rows


def test_a_missing_shard_and_a_broken_config_are_named(treadle, folder):
    (folder / "config.json").write_text('{\n"n_layer": 1\n"n_embd": 4}')
    assert "config.json:3: not valid JSON" in treadle.error("inspect", folder)
    (folder / "two.safetensors").unlink()
    assert "two.safetensors: missing" in treadle.error("inspect", folder)


def test_text_from_a_file_cannot_act_on_a_terminal(treadle, tmp_path):
    name = "a\x1b[2J\r\n\x9b\x7f\u202e\u2028é"
    path = tmp_path / os.fsdecode(b"caf\xe9\x1b.safetensors")
    save_file({name: zeros(1)}, tmp_path / "plain", {name: name})
    (tmp_path / "plain").rename(path)
    shown = "a\\x1b[2J\\r\\n\\u009b\\x7f\\u202e"
    assert treadle("inspect", path).stdout.count(shown) == 3
    assert treadle("inspect", path, "--json").stdout[:-1].isprintable()
    summary = treadle.summary("inspect", path)
    assert summary["metadata"] == {name: name}
    assert summary["path"].endswith("caf\ufffd\x1b.safetensors")
    assert "no\\n\\x1bsuch" in treadle.error("inspect", "no\n\x1bsuch")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Some notes, in plain text.\n", "not a SafeTensors, GGUF or .npy file"),
        (bytes(100), "not a SafeTensors, GGUF or .npy file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (b"\x00\x01\x00\x00\x00\x00\x00\x00{}", "cut short"),
    ],
)
def test_what_is_no_tensor_file_is_named_with_its_cause(treadle, tmp_path, content, cause):
    (tmp_path / "model.safetensors").write_bytes(content)
    for path in (tmp_path, tmp_path / "model.safetensors"):
        message = treadle.error("inspect", path)
        assert "model.safetensors: " in message
        assert cause in message


def test_a_pipe_is_refused_without_waiting(treadle, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in treadle.error("inspect", tmp_path / "pipe")


def test_a_language_model_is_drawn_with_its_parameters_names(treadle, tmp_path):
    treadle("train", write_prose(tmp_path / "text.txt"), "--out", tmp_path / "model", *SMALL, "--steps", 1)
    drawing = treadle("inspect", tmp_path / "model", "--dot").stdout
    picture = subprocess.check_output(["dot", "-Tsvg"], input=drawing, text=True)
    assert all(
        f">{name}<" in picture for name in ("ids", "blocks.0.attention.query.weight", "attention", "logits")
    )


def test_an_adapter_is_drawn_on_a_base_that_has_moved(treadle, tmp_path):
    text, base, adapter = write_prose(tmp_path / "text.txt"), tmp_path / "base", tmp_path / "adapter"
    treadle("train", text, "--out", base, *SMALL, "--steps", 1)
    treadle("train", text, "--out", adapter, "--from", base, "--lora", 2, "--steps", 1)
    moved = base.rename(tmp_path / "moved")
    assert "--base" in treadle.error("inspect", adapter, "--dot")
    assert "query.lora_A.weight" in treadle("inspect", adapter, "--dot", "--base", moved).stdout
