"""llama.cpp and Treadle run each other's GGUF files. LLAMA_CPP names the folder of its programs."""

import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from llama_programs import find, run
from pipelines import byte_level, pipeline
from test_models import CONTEXT, FAMILIES, LINEAR, LLAMA3, NARROW_YARN, SHARED, WINDOW, YARN
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import Digits
from transformers import AutoConfig, AutoModelForCausalLM

pytestmark = pytest.mark.skipif(not find("llama-debug"), reason="llama.cpp is missing")

TEXT = "".join(f"Line {i % 7}: the quick brown fox, café and {i % 3 * 111} dogs.\n" for i in range(60))
PROMPT = "Line 3: the quick  brown fox, café"
EXACT = ["-t", 1, "-c", 256, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup"]
WIDE = {"hidden_size": 256, "intermediate_size": 288, "num_key_value_heads": 2, "num_hidden_layers": 3}


def their_results(path, prompt):
    """llama.cpp's ids for the prompt, and its logits after them."""
    out = path.with_suffix(".logits")
    run("llama-debug", "-m", path, "-p", prompt, *EXACT, "--save-logits", "--logits-output-dir", out)
    stem = out / f"llamacpp-{path.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32).tolist(), np.fromfile(f"{stem}.bin", np.float32)


@torch.no_grad()
def reference_logits(folder, ids):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(torch.tensor([ids])).logits[0, -1].numpy()


@pytest.fixture(scope="module")
def home(treadle, tmp_path_factory):
    """A text, and a model whose tokenizer the random models take."""
    home = tmp_path_factory.mktemp("llama_cpp")
    (home / "text.txt").write_bytes(TEXT.encode())
    (home / "short.txt").write_bytes(TEXT[:200].encode())
    train(treadle, home, home / "bytes", "--steps", 1)
    return home


def train(treadle, home, out, *options):
    shape = ["--layers", 2, "--dim", 64, "--heads", 8, "--context", 96, "--batch", 4, "--val", "none"]
    treadle("train", home / "text.txt", "--out", out, *shape, *options)


def save_random(home, folder, family, settings, deviation=0.25):
    torch.manual_seed(0)
    settings = json.loads(json.dumps(SHARED | FAMILIES[family] | settings))  # transformers changes them
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings))
    for parameter in model.parameters():
        parameter.data += deviation * torch.randn_like(parameter)
    model.save_pretrained(folder)
    for file in (home / "bytes").glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize(
    "options",
    [
        ["--arch", "llama", "--kv-heads", 2],
        ["--arch", "llama", "--vocab", 290],
        ["--arch", "gpt"],
        ["--arch", "deepseek"],
    ],
    ids=str,
)
def test_llama_cpp_continues_as_treadle_does_with_what_it_trained(treadle, home, tmp_path, options):
    folder, path = tmp_path / "model", tmp_path / "model.gguf"
    train(treadle, home, folder, "--steps", 60, *options)
    treadle("convert", folder, path)
    (tmp_path / "prompt.txt").write_bytes(PROMPT.encode())
    assert (
        their_results(path, PROMPT)[0] == treadle.summary("tokenize", folder, tmp_path / "prompt.txt")["ids"]
    )
    # It may exit before it has printed everything, so the ids come from its saved session.
    session = ["--prompt-cache", tmp_path / "session", "--prompt-cache-all"]
    run("llama-completion", "-m", path, "-p", "Line 3", "-n", 42, "--temp", 0, *session, *EXACT)
    theirs = np.fromfile(tmp_path / "session", np.int32, offset=12).tolist()
    for model in (folder, path):
        ours = treadle.summary("generate", model, "Line 3", "--temperature", 0, "--max-tokens", 40)
        assert ours["ids"] == theirs[ours["prompt_tokens"] :][:40]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"tie_word_embeddings": False, "n_inner": 50}),
        ("llama", {"num_key_value_heads": 2, "vocab_size": 300, "eos_token_id": [256, 10]}),
        ("llama", {"head_dim": 10, "attention_bias": True, "mlp_bias": True, "rope_scaling": LINEAR}),
        ("llama", {"head_dim": 8, "rope_scaling": LLAMA3, "tie_word_embeddings": True}),
        ("llama", {"head_dim": 8, "rope_scaling": NARROW_YARN}),
        ("mistral", {"sliding_window": 40}),
        ("qwen2", WINDOW | {"sliding_window": 40, "max_window_layers": 1, "eos_token_id": [256, 10]}),
        ("qwen2", {"hidden_size": 64, "rope_scaling": YARN | {"attention_factor": 1.3}}),
        ("qwen3", {"rope_scaling": YARN}),
        ("smollm3", {"num_hidden_layers": 4}),
        ("deepseek_v3", {}),
        ("deepseek_v3", {"q_lora_rank": None, "rope_interleave": False}),
        ("deepseek_v3", {"rope_scaling": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}}),
    ],
    ids=str,
)
def test_each_family_keeps_its_logits_there_and_back(treadle, home, tmp_path, family, settings):
    folder = save_random(home, tmp_path / "model", family, settings)
    path, back = tmp_path / "model.gguf", tmp_path / "back"
    treadle("convert", folder, path)
    ids, logits = their_results(path, PROMPT)
    assert ids == list(PROMPT.encode())
    expected = reference_logits(folder, ids)
    # llama.cpp takes GELU from a table of f16.
    np.testing.assert_allclose(logits, expected, atol=1e-2 if family == "gpt2" else 2e-4)

    assert treadle.summary("eval", path, home / "short.txt", "--against", folder)["kl"] < 1e-7
    treadle("convert", path, back)
    ids = list(TEXT.encode()[:CONTEXT])
    np.testing.assert_allclose(reference_logits(back, ids), reference_logits(folder, ids), atol=1e-4)
    ends = [json.loads((model / "config.json").read_text())["eos_token_id"] for model in (folder, back)]
    assert ends[0] == ends[1]


@pytest.fixture(scope="module")
def wide(treadle, home):
    """An f32 file with rows of 256 and 288."""
    treadle("convert", save_random(home, home / "wide", "llama", WIDE, deviation=0.05), home / "wide.gguf")
    return home / "wide.gguf"


def assert_runs_as_in_llama_cpp(treadle, home, path):
    """Both programs agree with transformers on the decoded weights, but for rounding the activations."""
    decoded = path.with_suffix(".decoded")
    treadle("convert", path, decoded, "--type", "f32")
    ids, logits = their_results(path, PROMPT)
    expected = reference_logits(decoded, ids)
    assert np.linalg.norm(logits - expected) < 0.05 * np.linalg.norm(expected)
    assert treadle.summary("eval", path, home / "short.txt", "--against", decoded)["kl"] < 1e-3


@pytest.mark.parametrize(
    "kind", ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
)
def test_treadle_runs_what_llama_cpp_quantised(treadle, home, wide, tmp_path, kind):
    run("llama-quantize", wide, tmp_path / "theirs.gguf", kind, 1)
    assert kind in {t.tensor_type.name for t in gguf.GGUFReader(tmp_path / "theirs.gguf").tensors}
    assert_runs_as_in_llama_cpp(treadle, home, tmp_path / "theirs.gguf")


def assert_no_worse(treadle, source, folder, kind):
    treadle("convert", source, folder / "ours.gguf", "--type", kind)
    run("llama-quantize", source, folder / "theirs.gguf", kind, 1)
    paths = (source, folder / "ours.gguf", folder / "theirs.gguf")
    exact, ours, theirs = ({t.name: t for t in gguf.GGUFReader(path).tensors} for path in paths)
    assert {n: t.tensor_type for n, t in ours.items()} == {n: t.tensor_type for n, t in theirs.items()}
    for name, tensor in exact.items():
        errors = [
            np.linalg.norm(gguf.dequantize(t.data, t.tensor_type) - tensor.data)
            for t in (ours[name], theirs[name])
        ]
        assert errors[0] <= errors[1], name


@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k"])
def test_quantising_picks_the_same_types_with_no_more_error(treadle, home, wide, tmp_path, kind):
    assert_no_worse(treadle, wide, tmp_path, kind)
    assert_runs_as_in_llama_cpp(treadle, home, tmp_path / "ours.gguf")


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"n_embd": 256, "n_inner": 172, "n_layer": 3}),
        ("deepseek_v3", {"hidden_size": 256, "kv_lora_rank": 32, "qk_nope_head_dim": 32, "q_lora_rank": 64}),
    ],
)
def test_the_other_families_quantise_likewise(treadle, home, tmp_path, family, settings):
    folder = save_random(home, tmp_path / "model", family, settings, deviation=0.05)
    treadle("convert", folder, tmp_path / "model.gguf")
    assert_no_worse(treadle, tmp_path / "model.gguf", tmp_path, "q4_k_m")
    assert_runs_as_in_llama_cpp(treadle, home, tmp_path / "ours.gguf")


@pytest.mark.parametrize("name", ["gpt2", "llama2", "llama3", "qwen", "smollm2", "deepseek3"])
def test_llama_cpp_gives_the_ids_of_each_kind_of_tokenizer(treadle, home, tmp_path, name):
    # llama.cpp needs a token for every byte, and ends a token's spelling at a NUL.
    whole = byte_level(Digits(individual_digits=True), regex=True) if name == "smollm2" else pipeline(name)
    tokenizer = Tokenizer.from_str(whole.to_str().replace("\\u0000", "\\ue123"))
    text = "The  tokens, and 12345 of the\n\n café's aaaa--x?! 😀  "
    folder = save_random(home, tmp_path / "model", "llama", {"vocab_size": tokenizer.get_vocab_size() + 3})
    (folder / "tokenizer_config.json").unlink()
    tokenizer.save(str(folder / "tokenizer.json"))
    treadle("convert", folder, tmp_path / "model.gguf")
    (tmp_path / "text.txt").write_bytes(text.encode())
    ours = treadle.summary("tokenize", tmp_path / "model.gguf", tmp_path / "text.txt")["ids"]
    assert their_results(tmp_path / "model.gguf", text)[0] == ours == tokenizer.encode(text).ids
