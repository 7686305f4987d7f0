"""Treadle and transformers read each other's folders, and get the same loss and text from them."""

import copy
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

torch.set_num_threads(1)  # the models are tiny, and idle threads spin

TEXT = "".join(f"Line {i * 37 % 101}: naïve  café 😀 <|endoftext|>\ttabs, and\0 zeros.\n" for i in range(12))
CONTEXT = 48
SHARED = {"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256}
ROTARY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 8, "intermediate_size": 40}
ROTARY |= {"max_position_embeddings": CONTEXT}
LATENT = {"num_key_value_heads": 8, "first_k_dense_replace": 2, "q_lora_rank": 12, "kv_lora_rank": 10}
LATENT |= {"qk_nope_head_dim": 5, "qk_rope_head_dim": 6, "v_head_dim": 7}
GROUPED = ROTARY | {"num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": CONTEXT},
    "llama": ROTARY,
    "deepseek_v3": ROTARY | LATENT,
    "mistral": GROUPED,
    "qwen2": GROUPED,
    "qwen3": GROUPED | {"head_dim": 16},
    "smollm3": GROUPED | {"pad_token_id": None},
}

# With these, the blends of Llama 3 and YaRN have pairs at both ends and between.
STRETCHED = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 12}
LINEAR = {"rope_type": "linear", "factor": 2.5}
LLAMA3 = STRETCHED | {"rope_type": "llama3", "low_freq_factor": 0.3, "high_freq_factor": 1.5}
YARN = STRETCHED | {"rope_type": "yarn"}
NARROW_YARN = YARN | {"beta_fast": 1.0, "beta_slow": 0.2}
DIVISORS = [1.0, 1.5, 4.0, 0.5]
LISTED = STRETCHED | {"rope_type": "longrope", "short_factor": DIVISORS, "long_factor": DIVISORS}
WINDOW = {"use_sliding_window": True, "sliding_window": 7}
SLIDING, FULL = "sliding_attention", "full_attention"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "text.txt"
    path.write_bytes(TEXT.encode())
    return path


@pytest.fixture(scope="module")
def trained(treadle, text, tmp_path_factory):
    """A folder of each family that Treadle trained."""
    folders = {arch: tmp_path_factory.mktemp(arch) / "model" for arch in ("gpt", "llama", "deepseek")}
    for arch, folder in folders.items():
        shape = ["--layers", 2, "--dim", 32, "--heads", 4, *(["--kv-heads", 2] if arch == "llama" else [])]
        length = ["--context", CONTEXT, "--batch", 4, "--steps", 40, "--val", "none"]
        treadle("train", text, "--out", folder, "--arch", arch, *shape, *length)
    return folders


@pytest.fixture
def save(trained, tmp_path):
    """Saves a random model, and our tokenizer, as transformers does."""

    def save_model(family, dtype=torch.float32, shard="1GB", **settings):
        torch.manual_seed(0)
        config = AutoConfig.for_model(family, **copy.deepcopy(SHARED | FAMILIES[family] | settings))
        model = AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.25 * torch.randn_like(parameter)
        model.to(dtype).save_pretrained(tmp_path / "model", max_shard_size=shard)
        AutoTokenizer.from_pretrained(trained["gpt"]).save_pretrained(tmp_path / "model")
        return tmp_path / "model"

    return save_model


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def change_config(folder, without=(), **settings):
    config = {key: value for key, value in read_config(folder).items() if key not in without}
    (folder / "config.json").write_text(json.dumps(config | settings))


@torch.no_grad()
def assert_same_results(treadle, folder, text, reference=None):
    model, found = AutoModelForCausalLM.from_pretrained(
        reference or folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(found.values()), found
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor(tokenizer(TEXT).input_ids)
    windows = [ids[start : start + CONTEXT + 1] for start in range(0, len(ids) - 1, CONTEXT)]
    logits = torch.cat([model(window[None, :-1]).logits[0] for window in windows])
    scores = treadle.summary("eval", folder, text)
    assert scores["tokens"] == len(ids) - 1
    assert scores["loss"] == pytest.approx(
        torch.nn.functional.cross_entropy(logits, ids[1:]).item(), abs=1e-4
    )

    prompt = tokenizer("Line 3", return_tensors="pt")
    expected = model.generate(**prompt, do_sample=False, max_new_tokens=30)[0, 6:]
    made = treadle.summary("generate", folder, "Line 3", "--temperature", 0, "--max-tokens", 30)
    assert made["ids"] == expected.tolist()
    assert made["text"] == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("arch", ["gpt", "llama", "deepseek"])
def test_transformers_loads_what_treadle_trained(treadle, trained, text, arch):
    assert_same_results(treadle, trained[arch], text)


@pytest.mark.parametrize("arch", ["gpt", "llama", "deepseek"])
def test_the_saved_tokenizer_gives_bytes(trained, arch):
    sample = "".join(map(chr, range(0x900))) + "  😀 \U0010ffff"
    plain = Tokenizer.from_file(str(trained[arch] / "tokenizer.json"))
    wrapped = AutoTokenizer.from_pretrained(trained[arch])
    ids = [*sample.encode(), 256]
    assert plain.encode(sample + "<|endoftext|>").ids == wrapped(sample + "<|endoftext|>").input_ids == ids
    assert wrapped.decode(ids[:-1]) == sample
    assert (len(wrapped), wrapped.eos_token_id) == (257, 256)
    settings = json.loads((trained[arch] / "tokenizer_config.json").read_text())
    assert settings["tokenizer_class"] == "PreTrainedTokenizerFast"


def test_a_deepseek_that_treadle_trained_says_that_it_is_dense(trained):
    config = read_config(trained["deepseek"])
    assert config["first_k_dense_replace"] == config["num_hidden_layers"]
    assert config["num_key_value_heads"] == config["num_attention_heads"]
    assert config.get("n_routed_experts", 1) is not None


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"tie_word_embeddings": False, "n_inner": 50, "activation_function": "gelu"}),
        ("gpt2", {"layer_norm_epsilon": 0.1, "activation_function": "relu", "dtype": torch.float16}),
        ("llama", {"vocab_size": 300, "shard": "20KB"}),
        ("llama", {"num_key_value_heads": 2, "tie_word_embeddings": True, "dtype": torch.bfloat16}),
        ("llama", {"head_dim": 10, "attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
        ("llama", {"num_key_value_heads": 1, "rope_theta": 50.0, "rms_norm_eps": 0.1}),
        ("deepseek_v3", {"rms_norm_eps": 0.1, "rope_theta": 50.0}),
        ("deepseek_v3", {"q_lora_rank": None, "tie_word_embeddings": True}),
        ("deepseek_v3", {"rope_interleave": False, "attention_bias": True}),
        ("llama", {"head_dim": 8, "rope_parameters": LINEAR}),
        ("llama", {"head_dim": 16, "rope_parameters": LLAMA3}),
        ("llama", {"head_dim": 8, "rope_parameters": LISTED}),
        ("llama", {"head_dim": 16, "rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
        ("deepseek_v3", {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}}),
        ("deepseek_v3", {"rope_parameters": NARROW_YARN}),
        ("mistral", {"sliding_window": 7, "dtype": torch.bfloat16, "shard": "10KB"}),
        ("mistral", {"sliding_window": None, "num_attention_heads": 6, "head_dim": 4}),
        ("qwen2", {"sliding_window": 7, "max_window_layers": 0, "tie_word_embeddings": True}),
        (
            "qwen2",
            WINDOW | {"max_window_layers": 1, "num_attention_heads": 2, "rope_parameters": NARROW_YARN},
        ),
        ("qwen3", {"rms_norm_eps": 0.1, "attention_bias": True, "dtype": torch.float16}),
        ("qwen3", WINDOW | {"layer_types": [SLIDING, FULL]}),
        ("qwen3", {"rope_parameters": NARROW_YARN | {"truncate": False, "attention_factor": 1.3}}),
        ("smollm3", {"no_rope_layers": [0, 1], "attention_bias": True, "mlp_bias": True}),
        ("smollm3", WINDOW | {"no_rope_layer_interval": 2}),
    ],
    ids=str,
)
def test_treadle_loads_what_transformers_saved_and_saves_it_again(treadle, save, text, family, settings):
    folder = save(family, **settings)
    assert_same_results(treadle, folder, text)
    tuned = folder.with_name("tuned")
    treadle("train", text, "--from", folder, "--out", tuned, "--steps", 1, "--lr", 1e-30, "--val", "none")
    assert_same_results(treadle, tuned, text)
    assert read_config(tuned)["model_type"] == family
    assert treadle.summary("eval", tuned, text, "--against", folder)["kl"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "scaling", [{"rope_type": "default"}, LINEAR, LLAMA3, YARN], ids=lambda s: s["rope_type"]
)
def test_both_spellings_of_rotary_embedding_are_read_and_written(treadle, save, text, scaling):
    folder = save("llama", head_dim=16, rope_parameters=scaling | {"rope_theta": 50.0})
    expected = treadle.summary("eval", folder, text)
    older = {key.replace("rope_type", "type"): value for key, value in scaling.items() if key != "rope_theta"}
    change_config(folder, without=["rope_parameters"], rope_theta=50, rope_scaling=older)
    assert treadle.summary("eval", folder, text) == expected

    tuned = folder.with_name("tuned")
    treadle("train", text, "--from", folder, "--out", tuned, "--steps", 1, "--val", "none")
    written = read_config(tuned)
    assert written["rope_parameters"].items() >= (scaling | {"rope_theta": 50}).items()
    assert written["rope_parameters"] == (written["rope_scaling"] or scaling) | {
        "rope_theta": written["rope_theta"]
    }


@pytest.mark.parametrize(
    ("family", "without", "settings"),
    [
        (
            "qwen2",
            ["layer_types"],
            {"use_sliding_window": False, "sliding_window": 7, "max_window_layers": 0},
        ),
        ("qwen3", ["layer_types", "rope_parameters"], WINDOW | {"max_window_layers": 1}),
        (
            "smollm3",
            ["layer_types", "no_rope_layers", "rope_parameters"],
            WINDOW | {"no_rope_layer_interval": 2},
        ),
        ("mistral", [], {"sliding_window": 7, "layer_types": [FULL, SLIDING]}),
        (
            "llama",
            [],
            {"sliding_window": CONTEXT, "original_max_position_embeddings": 30, "rope_scaling": YARN},
        ),
        ("gpt2", ["n_head"], {"num_attention_heads": 2}),
    ],
    ids=str,
)
def test_a_config_written_by_hand_means_what_it_does_to_transformers(
    treadle, save, text, family, without, settings
):
    folder = save(family)
    change_config(folder, without, **settings)
    assert_same_results(treadle, folder, text)


def as_first_published(tensors):
    masks = {f"h.{i}.attn.bias": torch.ones(1, 1, CONTEXT, CONTEXT).tril() for i in range(2)}
    masks |= {f"h.{i}.attn.masked_bias": torch.tensor(-1e4) for i in range(2)}
    return {name.removeprefix("transformer."): x for name, x in tensors.items()} | masks


def with_the_output_matrix_too(tensors):
    return tensors | {"lm_head.weight": tensors["transformer.wte.weight"].clone()}


def with_the_output_matrix_only(tensors):
    return {name.replace("transformer.wte", "lm_head"): x for name, x in tensors.items()}


@pytest.mark.parametrize(
    "change", [as_first_published, with_the_output_matrix_too, with_the_output_matrix_only]
)
def test_other_layouts_of_the_same_weights_give_the_same_results(treadle, save, text, change):
    original = save("gpt2")
    folder = shutil.copytree(original, original.with_name("changed"))
    save_file(change(load_file(original / "model.safetensors")), folder / "model.safetensors")
    assert_same_results(treadle, folder, text, reference=original)


def test_a_tied_config_over_two_different_matrices_uses_both(treadle, save, text):
    folder = save("llama", tie_word_embeddings=False)
    change_config(folder, tie_word_embeddings=True)
    assert_same_results(treadle, folder, text)


def test_the_index_decides_which_shards_count(treadle, save, text):
    folder = save("llama", shard="20KB")
    expected = treadle.summary("eval", folder, text)
    shard = min(folder.glob("model-*.safetensors"))
    save_file({name: x * 0 for name, x in load_file(shard).items()}, folder / "stray.safetensors")
    assert treadle.summary("eval", folder, text) == expected
    shutil.copy(folder / "stray.safetensors", folder / "model.safetensors")
    assert "model.safetensors.index.json" in treadle.error("eval", folder, text)
    (folder / "model.safetensors").unlink()
    shard.unlink()
    assert shard.name in treadle.error("eval", folder, text)
