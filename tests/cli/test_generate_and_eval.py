"""`treadle generate` and `treadle eval`, on folders made here whose predictions NumPy can work out."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from bigrams import END, byte_tokenizer, log_softmax, noise, reciting, write_bigram
from safetensors.numpy import load_file, save_file
from tokenizers import models, normalizers

TEXT = "Thé quick 😀 fox.\n<|endoftext|>Again, <|end of it\n" * 9


@pytest.fixture
def model(tmp_path):
    return write_bigram(tmp_path / "model", noise(0))


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    return tmp_path / "text.txt"


def test_eval_scores_the_ids_that_tokenizers_gives(treadle, model, text, tmp_path):
    ids = byte_tokenizer().encode(TEXT).ids
    ours, theirs = log_softmax(noise(0)), log_softmax(noise(0) + noise(1))
    loss = -ours[ids[:-1], ids[1:]].mean()
    reference = write_bigram(tmp_path / "reference", theirs)
    assert treadle.summary("eval", model, text, "--context", 7, "--against", reference) == pytest.approx(
        {
            "loss": loss,
            "perplexity": np.exp(loss),
            "bits_per_byte": loss * (len(ids) - 1) / np.log(2) / (len(TEXT.encode()) - 1),
            "tokens": len(ids) - 1,
            "kl": (np.exp(theirs) * (theirs - ours)).sum(axis=1)[ids[:-1]].mean(),
            "agreement": (ours.argmax(axis=1) == theirs.argmax(axis=1))[ids[:-1]].mean(),
        },
        rel=1e-5,
    )
    assert f"{loss:.4f}" in treadle("eval", model, text).stdout


def test_eval_refuses_a_reference_with_other_tokens(treadle, model, text, tmp_path):
    reference = write_bigram(tmp_path / "reference", noise(1))
    tokenizer = json.loads((reference / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (reference / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "the id 97 is another token" in treadle.error("eval", model, text, "--against", reference)


def test_eval_reads_a_pipe_or_a_windows_file_as_the_clean_text(treadle, model, text):
    clean = treadle.summary("eval", model, text)
    assert treadle.summary("eval", model, "/dev/stdin", input=TEXT) == clean
    text.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert treadle.summary("eval", model, text) == clean


@pytest.mark.parametrize(
    ("content", "words"), [(b"", "two tokens"), (b"a", "two tokens"), (b"caf\xe9 au lait", "offset 3")]
)
def test_eval_refuses_a_text_that_it_cannot_score(treadle, model, text, content, words):
    text.write_bytes(content)
    message = treadle.error("eval", model, text)
    assert "text.txt" in message
    assert words in message


def test_generate_streams_whole_characters_until_the_end_token(treadle, tmp_path):
    ids = [*">a😀é".encode(), END]
    model = write_bigram(tmp_path / "m", reciting(*ids))
    *pieces, summary = treadle.lines("generate", model, "=>")
    assert [line["piece"] for line in pieces] == ["a", "", "", "", "😀", "", "é", ""]
    assert (summary["text"], summary["ids"]) == ("a😀é", ids[1:])
    assert (summary["prompt_tokens"], summary["finish_reason"]) == (2, "stop")
    assert summary["tokens_per_second"] > 0 < summary["prompt_tokens_per_second"]
    assert treadle("generate", model, "-", input="=>").stdout == "a😀é"
    assert treadle("generate", model, ">", "--stop", "zz", "--stop", "😀é").stdout == "a"

    cut = treadle.summary("generate", model, ">", "--max-tokens", 3)
    assert (cut["text"], cut["finish_reason"]) == ("a\ufffd", "length")


def test_every_end_id_stops_generation_unless_ignored(treadle, tmp_path):
    logits = reciting(*b"ab.cd!ef", END, *b"a")
    model = write_bigram(tmp_path / "m", logits, eos_token_id=[ord("."), END])
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": ord("!")}))
    assert [treadle("generate", model, prompt).stdout for prompt in ("a", "c", "e", "")] == [*"bdf", "ab"]
    assert treadle("generate", model, "a", "--ignore-eos", "--max-tokens", 90).stdout == "b.cd!efa" * 10


def test_ids_beyond_the_tokenizer_have_no_text(treadle, tmp_path):
    model = write_bigram(tmp_path / "m", reciting(*b"ab", 299, *b"c", END, size=300))
    summary = treadle.summary("generate", model, "a")
    assert (summary["text"], summary["ids"]) == ("bc", [98, 299, 99, END])


def test_sampling_follows_the_folder_and_then_the_options(treadle, model):
    def ids(*options):
        return treadle.summary("generate", model, "a", "--ignore-eos", "--max-tokens", 40, *options)["ids"]

    greedy = ids()
    assert greedy == noise(0).argmax(axis=1)[[97, *greedy[:-1]]].tolist()
    assert len(set(ids("--repeat-penalty", 100))) == 40
    sampled = ids("--top-k", 2, "--seed", 1)
    ranks = (-noise(0)).argsort(axis=1).argsort(axis=1)
    assert set(ranks[[97, *sampled[:-1]], sampled]) == {0, 1}

    (model / "generation_config.json").write_text(json.dumps({"do_sample": True, "top_k": 2}))
    assert ids("--seed", 1, "--threads", 1) == sampled != ids("--seed", 2)
    assert ids("--temperature", 0) == ids("--top-p", 0) == ids("--min-p", 1) == greedy


@pytest.mark.parametrize(
    "setting", [{"num_beams": 4}, {"suppress_tokens": [5]}, {"forced_eos_token_id": 0}, {"typical_p": 0.9}]
)
def test_a_way_of_generating_that_is_lacking_stops_generation_alone(treadle, model, text, tmp_path, setting):
    idle = {"num_beams": 1, "suppress_tokens": [], "forced_eos_token_id": None, "typical_p": 0.5}
    (model / "generation_config.json").write_text(json.dumps(idle))
    treadle("generate", model, "a", "--max-tokens", 1)
    (model / "generation_config.json").write_text(json.dumps({"do_sample": True} | setting))
    message = treadle.error("generate", model, "a")
    assert "generation_config.json" in message and next(iter(setting)) in message
    treadle("eval", model, text)
    treadle("train", text, "--from", model, "--out", tmp_path / "tuned", "--steps", 1, "--val", "none")


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_converting_loses_no_way_of_generating(treadle, model, tmp_path, file):
    settings = json.loads((model / "config.json").read_text())
    (model / file).write_text(json.dumps(settings | {"num_beams": 4}))
    treadle("convert", model, tmp_path / "folder")
    assert "num_beams" in treadle.error("generate", tmp_path / "folder", "a")
    assert "num_beams" in treadle.error("convert", model, tmp_path / "model.gguf")
    assert not (tmp_path / "model.gguf").exists()


def test_a_prompt_longer_than_the_context_is_cut_with_a_note(treadle, model):
    assert "last 16" in treadle("generate", model, "x" * 33, "--max-tokens", 1).stderr


def test_a_terminal_is_shown_control_characters_as_text(treadle, tmp_path):
    model = write_bigram(tmp_path / "m", reciting(*b">\x1b[2J", END))
    ours, theirs = pty.openpty()
    treadle("generate", model, ">", stdout=theirs)
    assert os.read(ours, 1000) == b">\\x1b[2J\r\n"
    os.close(ours)
    os.close(theirs)


def test_an_interrupt_still_gives_a_summary(treadle, model):
    command = [treadle.path, "generate", model, "a", "--ignore-eos", "--max-tokens", "999999999", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.readlines()[-1])["finish_reason"] == "interrupted"
    assert process.returncode == 130


@pytest.mark.parametrize("option", [["--temperature", -1], ["--top-p", 2], ["--max-tokens", 0]])
def test_wrong_usage_names_the_option(treadle, model, option):
    assert option[0] in treadle.error("generate", model, "a", *option, status=2)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "mamba"}, '"mamba"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, '"dynamic"'),
        ({"rope_parameters": {"rope_type": "longrope"}}, '"longrope"'),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "rope_parameters.full_attention"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling.factor"),
        ({"sliding_window": 4}, "sliding_window"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"]}, '"linear_attention"'),
        ({"model_type": "qwen2", "layer_types": ["sliding_attention"]}, "no window is in use"),
        ({"model_type": "smollm3", "no_rope_layers": []}, "no_rope_layers"),
        ({"model_type": "qwen3_moe"}, '"qwen3_moe"'),
        ({"per_layer_config": {"0": {"intermediate_size": 2}}}, "per_layer_config"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "mish"}, '"mish"'),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config"),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 0}, "mixture of experts"),
        ({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"hidden_size": "wide"}, "hidden_size"),
        ({"num_attention_heads": 2}, "2 heads do not divide the width 257"),
        ({"num_hidden_layers": 2}, "model.layers.1.input_layernorm.weight"),
        ({"intermediate_size": 16_000_000}, "gate_proj.weight"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(treadle, tmp_path, settings, words):
    assert words in treadle.error("generate", write_bigram(tmp_path / "m", noise(0), **settings), "a")


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("model.layers.0.self_attn.q_proj.bias", np.ones(2, "f4"), "q_proj.bias"),
        ("model.norm.weight", np.ones(257, "i1"), "i8"),
        ("model.norm.weight", np.full(257, np.nan, "f4"), "not finite"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(treadle, model, text, name, tensor, words):
    save_file(load_file(model / "model.safetensors") | {name: tensor}, model / "model.safetensors")
    assert words in treadle.error("generate", model, "a")
    assert words in treadle("eval", model, text, status=1).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("stage", "value"),
    [
        ("normalizer", normalizers.BertNormalizer()),
        ("model", models.WordLevel({"a": 0}, "a")),
    ],
)
def test_a_stage_that_is_lacking_is_refused_by_name(treadle, model, stage, value):
    tokenizer = byte_tokenizer()
    setattr(tokenizer, stage, value)
    tokenizer.save(str(model / "tokenizer.json"))
    assert f'tokenizer.json: "{stage}' in treadle.error("generate", model, "a")


def test_a_large_tokenizer_is_read_beside_the_weights_with_the_same_outcomes(treadle, model, text):
    expected, path = treadle.summary("eval", model, text), model / "tokenizer.json"
    path.write_bytes(path.read_bytes() + b" " * (1 << 20))
    assert treadle.summary("eval", model, text, "--threads", 2) == expected
    path.write_bytes(path.read_bytes() + b"x")
    assert "tokenizer.json" in treadle.error("eval", model, text, "--threads", 2)
    (model / "model.safetensors").unlink()
    assert "model.safetensors" in treadle.error("eval", model, text, "--threads", 2)


def test_weights_at_an_odd_offset_give_the_same_scores(treadle, model, text):
    expected, stored = treadle.summary("eval", model, text), (model / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(stored[:8], "little")
    moved = (end - 7).to_bytes(8, "little") + stored[8:end] + b" " + stored[end:]
    (model / "model.safetensors").write_bytes(moved)
    assert treadle.summary("eval", model, text) == expected


def test_16_bit_weights_load_in_16_bits_and_a_tied_matrix_once(treadle, tmp_path, monkeypatch):
    monkeypatch.delenv("MALLOC_PERTURB_")  # which touches what is only reserved
    model = write_bigram(tmp_path / "m", noise(0), vocab_size=1 << 17, tie_word_embeddings=True)
    table = np.ones((1 << 17, 257), "f2")
    tensors = load_file(model / "model.safetensors") | {
        "model.embed_tokens.weight": table,
        "lm_head.weight": table,
    }
    save_file(tensors, model / "model.safetensors")
    with subprocess.Popen(
        [treadle.path, "generate", model, "-"], stdin=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(b"a" * (2 << 20))  # more than a pipe holds, so the model has loaded by the end
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    assert table.nbytes < 1024 * int(status.split("VmHWM:")[1].split()[0]) < 1.4 * table.nbytes


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_missing_or_cut_file_is_named(treadle, model, text, name):
    (model / name).write_bytes((model / name).read_bytes()[:-9])
    assert name in treadle.error("eval", model, text)
    (model / name).unlink()
    assert name in treadle.error("eval", model, text)
