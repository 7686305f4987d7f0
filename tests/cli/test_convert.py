"""treadle convert and GGUF files, against the gguf package."""

import json
import shutil
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from safetensors.numpy import load_file, save_file

TEXT = "".join(f"Line {i * 37 % 101}: naïve café.\n" for i in range(12))
QUANTISED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


@pytest.fixture(scope="module")
def home(treadle, tmp_path_factory):
    """A text, and a Llama with rows of 256 and 288 as a folder and as a GGUF file."""
    home = tmp_path_factory.mktemp("convert")
    (home / "text.txt").write_text(TEXT)
    train(treadle, home, home / "model", "--dim", 256, "--ffn", 288, "--heads", 8, "--kv-heads", 2)
    treadle("convert", home / "model", home / "model.gguf")
    return home


def train(treadle, home, out, *shape):
    length = ["--layers", 1, "--context", 32, "--batch", 2, "--steps", 3, "--val", "none"]
    treadle("train", home / "text.txt", "--out", out, *shape, *length)


def tensors_of(path):
    return {t.name: t for t in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def fields_of(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def rewrite(source, out, fields=(), tensors=(), alignment=None):
    """Copies a file with the gguf package. A field is (value, type), a tensor (data, type); None removes."""
    reader = gguf.GGUFReader(source)
    fields = {k: (f.contents(), *f.types) for k, f in reader.fields.items() if "GGUF." not in k} | dict(
        fields
    )
    writer = gguf.GGUFWriter(out, fields.pop("general.architecture")[0])
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, field in fields.items():
        if field and field[0] != []:  # the package writes no empty array
            writer.add_key_value(key, *field)
    for name, tensor in ({t.name: (t.data, t.tensor_type) for t in reader.tensors} | dict(tensors)).items():
        if tensor:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def loss_of(treadle, home, model):
    return treadle.summary("eval", model, home / "text.txt")["loss"]


@pytest.mark.parametrize("name", ["F16", "BF16", *QUANTISED])
def test_any_bytes_decode_as_in_the_gguf_package(treadle, home, tmp_path, name):
    block, size = gguf.GGML_QUANT_SIZES[Type[name]]
    data = np.random.default_rng(0).integers(0, 256, (288, 256 // block * size), np.uint8)
    changed = {"blk.0.ffn_up.weight": (data, Type[name])}
    treadle("convert", rewrite(home / "model.gguf", tmp_path / "in.gguf", tensors=changed), tmp_path / "out")
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, Type[name])
    found = load_file(tmp_path / "out/model.safetensors")["model.layers.0.mlp.up_proj.weight"]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("kind", "usual", "down", "output", "error"),
    [
        ("f32", "F32", "F32", "F32", 0),
        ("f16", "F16", "F16", "F16", 3e-4),
        ("bf16", "BF16", "BF16", "BF16", 2e-3),
        ("q8_0", "Q8_0", "Q8_0", "Q8_0", 0.0052),
        ("q4_0", "Q4_0", "Q4_0", "Q6_K", 0.085),
        ("q4_k_m", "Q4_K", "Q8_0", "Q6_K", 0.072),
        ("q5_k_m", "Q5_K", "Q8_0", "Q6_K", 0.036),
        ("q6_k", "Q6_K", "Q8_0", "Q6_K", 0.018),
    ],
)
def test_each_type_is_written_reported_and_run(treadle, home, tmp_path, kind, usual, down, output, error):
    out = tmp_path / "out.gguf"
    summary = treadle.summary("convert", home / "model", out, "--type", kind)
    tensors, exact = tensors_of(out), tensors_of(home / "model.gguf")
    names = ["blk.0.ffn_up", "blk.0.ffn_down", "token_embd", "output_norm"]
    assert [tensors[f"{name}.weight"].tensor_type.name for name in names] == [usual, down, output, "F32"]
    for name, tensor in tensors.items():
        assert np.linalg.norm(values_of(tensor) - exact[name].data) <= error * np.linalg.norm(
            exact[name].data
        )
    assert summary["bytes"] == out.stat().st_size
    bits = 8 * sum(t.n_bytes for t in tensors.values()) / sum(t.n_elements for t in tensors.values())
    assert summary["bits_per_weight"] == pytest.approx(bits)
    listed = {t["name"]: (t["dtype"], t["shape"]) for t in treadle.summary("inspect", out)["tensors"]}
    assert listed == {n: (t.tensor_type.name.lower(), t.shape[::-1].tolist()) for n, t in tensors.items()}

    treadle("convert", out, tmp_path / "decoded", "--type", "f32")
    assert treadle.summary("eval", out, home / "text.txt", "--against", tmp_path / "decoded")["kl"] < 1e-4
    treadle("convert", home / "model.gguf", tmp_path / "again.gguf", "--type", kind, "--threads", 3)
    assert (tmp_path / "again.gguf").read_bytes() == out.read_bytes()
    treadle("convert", out, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == out.read_bytes()


def test_rows_that_are_not_whole_blocks_get_a_type_that_fits(treadle, home, tmp_path):
    train(treadle, home, tmp_path / "model", "--dim", 288, "--ffn", 172, "--heads", 4)
    for kind, usual in [("q4_k_m", Type.Q5_0), ("q5_k_m", Type.Q5_1)]:
        treadle("convert", tmp_path / "model", tmp_path / f"{kind}.gguf", "--type", kind)
        tensors = tensors_of(tmp_path / f"{kind}.gguf")
        assert tensors["blk.0.ffn_up.weight"].tensor_type == usual
        assert tensors["blk.0.ffn_down.weight"].tensor_type == Type.F16
        compared = ["--against", tmp_path / "model"]
        assert treadle.summary("eval", tmp_path / f"{kind}.gguf", home / "text.txt", *compared)["kl"] < 0.01


def test_a_folder_comes_back_with_its_weights_ids_template_and_sampling(treadle, home, tmp_path):
    folder = shutil.copytree(home / "model", tmp_path / "model")
    generation = {"eos_token_id": [256, 10, 46, 58], "do_sample": True, "temperature": 0.6, "top_p": 0.9}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": "{{ messages }}"}))
    treadle("convert", folder, tmp_path / "model.gguf")
    fields = fields_of(tmp_path / "model.gguf")
    assert fields["tokenizer.ggml.merges"] == []
    assert [fields[f"tokenizer.ggml.{end}_token_id"] for end in ["bos", "eos", "eot"]] == [256, 256, 10]

    back = tmp_path / "back"
    summary = treadle.summary("convert", tmp_path / "model.gguf", back)
    assert summary["bytes"] == sum(file.stat().st_size for file in back.iterdir())
    assert (back / "model.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()
    assert json.loads((back / "generation_config.json").read_text()).items() >= generation.items()
    assert (back / "chat_template.jinja").read_text() == "{{ messages }}"
    assert loss_of(treadle, home, back) == loss_of(treadle, home, folder)


def test_a_file_that_lists_no_ends_has_those_that_llama_cpp_knows_by_name(treadle, home, tmp_path):
    tokens = [*fields_of(home / "model.gguf")["tokenizer.ggml.tokens"][:-1], "</s>"]
    fields = {"tokenizer.ggml.tokens": (tokens, Value.ARRAY), "tokenizer.ggml.eos_token_ids": None}
    fields |= {
        "tokenizer.ggml.eos_token_id": (10, Value.UINT32),
        "tokenizer.ggml.pre": ("pixtral", Value.STRING),
    }
    treadle("convert", rewrite(home / "model.gguf", tmp_path / "in.gguf", fields), tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["eos_token_id"] == [10, 256]


def test_the_default_type_is_the_sources(treadle, home, tmp_path):
    assert (
        treadle.summary("convert", home / "model", tmp_path / "a", "--type", "bf16")["bits_per_weight"] == 16
    )
    treadle("convert", tmp_path / "a", tmp_path / "b.gguf")
    assert tensors_of(tmp_path / "b.gguf")["token_embd.weight"].tensor_type == Type.BF16
    treadle("convert", tmp_path / "b.gguf", tmp_path / "c")
    assert json.loads((tmp_path / "c/config.json").read_text())["dtype"] == "bfloat16"
    assert (tmp_path / "c/model.safetensors").read_bytes() == (tmp_path / "a/model.safetensors").read_bytes()


def test_a_quantised_file_can_be_tuned(treadle, home, tmp_path):
    treadle("convert", home / "model", tmp_path / "in.gguf", "--type", "Q4_K_M")  # llama.cpp's spelling
    length = ["--steps", 5, "--batch", 2, "--val", "none"]
    treadle("train", home / "text.txt", "--from", tmp_path / "in.gguf", "--out", tmp_path / "out", *length)
    assert loss_of(treadle, home, tmp_path / "out") < loss_of(treadle, home, tmp_path / "in.gguf")


@pytest.mark.parametrize(("alignment", "version"), [(16, 3), (64, 3), (4096, 2)])
def test_other_alignments_and_version_2_give_the_same_values(treadle, home, tmp_path, alignment, version):
    path = rewrite(home / "model.gguf", tmp_path / "in.gguf", alignment=alignment)
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    assert loss_of(treadle, home, path) == loss_of(treadle, home, home / "model")
    treadle("convert", path, tmp_path / "out.gguf")
    assert loss_of(treadle, home, tmp_path / "out.gguf") == loss_of(treadle, home, path)


def test_inspect_shows_each_kind_of_value(treadle, home, tmp_path):
    fields = {"a": (-3, Value.INT8), "b": (2**64 - 1, Value.UINT64), "c": (0.1, Value.FLOAT32)}
    fields |= {"d": (True, Value.BOOL), "e": ([[1, 2], [3]], Value.ARRAY), "f": (["é"] * 9, Value.ARRAY)}
    shown = treadle.summary("inspect", rewrite(home / "model.gguf", tmp_path / "in.gguf", fields))
    assert shown["format"] == "gguf"
    long_array = "[" + '"é", ' * 8 + "... (9 in all)]"
    assert [shown["metadata"][key] for key in fields] == [
        "-3",
        str(2**64 - 1),
        "0.1",
        "true",
        "[[1, 2], [3]]",
        long_array,
    ]


ONES = (np.ones(256, np.float32), Type.F32)


@pytest.mark.parametrize(
    ("fields", "tensors", "words"),
    [
        ({"general.architecture": ("gemma", Value.STRING)}, {}, '"gemma", an architecture'),
        ({"general.type": ("adapter", Value.STRING)}, {}, "not a whole model"),
        ({"split.count": (3, Value.UINT16)}, {}, "one part of several"),
        ({"llama.expert_count": (8, Value.UINT32)}, {}, "mixture of experts"),
        ({"llama.attention.scale": (0.5, Value.FLOAT32)}, {}, '"llama.attention.scale" is a setting'),
        ({"llama.rope.scaling.type": ("longrope", Value.STRING)}, {}, '"longrope", a rotary scaling'),
        ({"llama.rope.dimension_count": (16, Value.UINT32)}, {}, '"llama.rope.dimension_count" must equal'),
        ({"llama.block_count": None}, {}, '"llama.block_count" is missing'),
        ({"llama.block_count": ("1", Value.STRING)}, {}, "must be an integer"),
        ({"llama.block_count": (2, Value.UINT32)}, {}, 'lacks "blk.1.'),
        ({"llama.feed_forward_length": (320, Value.UINT32)}, {}, "but the metadata makes it [320, 256]"),
        ({"llama.attention.head_count_kv": (3, Value.UINT32)}, {}, "do not divide"),
        ({}, {"token_embd.weight": None}, 'lacks "token_embd.weight"'),
        ({}, {"blk.0.post_ffw_norm.weight": ONES}, '"blk.0.post_ffw_norm.weight" has no place'),
        ({}, {"rope_freqs.weight": ONES}, '"rope_freqs.weight" has shape [256]'),
        ({}, {"rope_freqs.weight": (np.ones(16, np.int32), Type.I32)}, '"rope_freqs.weight" is i32'),
        ({}, {"blk.0.ffn_up.weight": (np.zeros((288, 136), np.uint8), Type.IQ4_XS)}, "is iq4_xs"),
    ],
)
def test_what_is_lacking_or_inconsistent_is_named(treadle, home, tmp_path, fields, tensors, words):
    path = rewrite(home / "model.gguf", tmp_path / "in.gguf", fields, tensors)
    message = treadle.error("eval", path, home / "text.txt")
    assert words in message
    assert str(path) in message


def container(*descriptions, version=3, keys=b"", count=0):
    """A file of tensors that are (name, sizes, type number, offset), and 256 bytes of data."""
    header = b"GGUF" + struct.pack("<IQQ", version, len(descriptions), count) + keys
    for name, sizes, kind, offset in descriptions:
        header += struct.pack(
            f"<Q{len(name)}sI{len(sizes)}QIQ", len(name), name, len(sizes), *sizes, kind, offset
        )
    return header + bytes(-len(header) % 32 + 256)


KEY = struct.pack("<Qc", 1, b"k")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (container(version=1), "GGUF version 1"),
        (container(version=3 << 24), "big-endian"),
        (container((b"x", [8], 0, 0))[:50], "cut short"),
        (container((b"x", [65], 0, 0)), "cut short"),
        (container((b"x", [8], 99, 0)), "type number 99"),
        (container((b"x", [48], 8, 0)), "not whole q8_0 blocks"),
        (container((b"x", [2**40, 2**40], 0, 0)), "too large"),
        (container((b"x", [1] * 5, 0, 0)), "5 axes"),
        (container((b"x", [8], 0, 4)), "multiple of general.alignment"),
        (container((b"x", [16], 0, 0), (b"y", [8], 0, 32)), '"y" overlaps'),
        (container((b"x", [8], 0, 0), (b"x", [8], 0, 32)), '"x" twice'),
        (container(keys=2 * (KEY + struct.pack("<IB", 0, 1)), count=2), '"k" twice'),
        (container(keys=KEY + struct.pack("<I", 13), count=1), "unknown value type 13"),
        (container(keys=KEY + struct.pack("<IIQ", 9, 6, 2**62), count=1), "cut short or damaged"),
        (container(keys=KEY + struct.pack("<I", 9) + 20 * struct.pack("<IQ", 9, 1), count=1), "nests"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_container_is_explained(treadle, tmp_path, content, words):
    (tmp_path / "in.gguf").write_bytes(content)
    assert words in treadle.error("inspect", tmp_path / "in.gguf")


def test_only_its_own_kinds_of_file_are_overwritten(treadle, home, tmp_path):
    out, notes = shutil.copy(home / "model.gguf", tmp_path / "out.gguf"), tmp_path / "notes.gguf"
    assert "exists already" in treadle.error("convert", home / "model", out, "--type", "f16")
    assert out.read_bytes() == (home / "model.gguf").read_bytes()
    assert (
        treadle.summary("convert", home / "model", out, "--type", "f16", "--overwrite")["bits_per_weight"]
        < 17
    )
    notes.write_text("my notes")
    assert "not a GGUF file" in treadle.error("convert", home / "model", notes, "--overwrite")

    folder = shutil.copytree(home / "model", tmp_path / "folder")
    shutil.move(notes, folder)
    assert "exists already" in treadle.error("convert", out, folder)
    treadle("convert", out, folder, "--overwrite")
    assert (folder / "notes.gguf").read_text() == "my notes"
    assert "end OUT in .gguf" in treadle.error("convert", out, tmp_path / "new", "--type", "q8_0", status=2)


def test_an_output_that_is_or_holds_the_input_is_refused(treadle, home, tmp_path):
    (tmp_path / "link.gguf").symlink_to(home / "model.gguf")
    (tmp_path / "links").mkdir()
    for file in (home / "model").iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    for source, out in [
        (home / "model.gguf", home / "model.gguf"),
        (home / "model.gguf", home),
        (home / "model", home / "model"),
        (tmp_path / "link.gguf", home / "model.gguf"),
        (tmp_path / "links", home / "model"),
    ]:
        assert "is or holds the input" in treadle.error("convert", source, out, "--overwrite")


@pytest.mark.parametrize(
    ("value", "out", "kind"), [(np.nan, "a.gguf", "q4_0"), (-1e5, "a.gguf", "f16"), (1e5, "a", "f16")]
)
def test_a_weight_that_the_type_cannot_hold_leaves_no_output(treadle, home, tmp_path, value, out, kind):
    folder = shutil.copytree(home / "model", tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"][3, 5] = value
    save_file(weights, folder / "model.safetensors")
    assert "choose f32 or bf16" in treadle("convert", folder, tmp_path / out, "--type", kind, status=1).stderr
    assert [path for path in tmp_path.rglob("*") if path.is_file() and path.parent != folder] == []


def test_a_model_that_llama_cpp_would_compute_otherwise_is_refused(treadle, home, tmp_path):
    folder = shutil.copytree(home / "model", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"hidden_act": "relu"}))
    assert "an activation other than" in treadle.error("convert", folder, tmp_path / "out.gguf")
