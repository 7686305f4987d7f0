"""Adapters and training on conversations against PEFT, and a merged adapter in llama.cpp."""

import json
import shutil

import peft
import pytest
import torch
from llama_programs import find, reply
from test_models import FAMILIES, SHARED
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

CHATS = [
    [{"role": "user", "content": "loom?"}, {"role": "assistant", "content": "it weaves"}],
    [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "wheel?"},
        {"role": "assistant", "content": "it spins"},
        {"role": "user", "content": "why?"},
        {"role": "assistant", "content": "so"},
    ],
]
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|endoftext|>{% endgeneration %}{% else %}{{ m.content }}{% endif %};"
    "{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)
END = 256
EXACT = ["--precision", "f32", "--val", "none", "--threads", 1]


@pytest.fixture(scope="module")
def home(treadle, tmp_path_factory):
    """The conversations, and a model whose byte tokenizer the random models take."""
    home = tmp_path_factory.mktemp("tuning")
    (home / "chats.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in CHATS))
    (home / "text.txt").write_text("a loom weaves, and a wheel spins. " * 50)
    shape = ["--layers", 2, "--dim", 64, "--heads", 8, "--kv-heads", 2, "--context", 96, "--batch", 1]
    treadle("train", home / "text.txt", "--out", home / "bytes", *shape, "--steps", 100, *EXACT)
    return home


def save_base(home, folder, family, blank_end=False, **settings):
    torch.manual_seed(0)
    positions = "n_positions" if family == "gpt2" else "max_position_embeddings"
    settings = json.loads(json.dumps(SHARED | FAMILIES[family] | {positions: 96} | settings))
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings))
    for name, parameter in model.named_parameters():
        parameter.data += (0.05 if len(parameter) == model.config.vocab_size else 0.2) * torch.randn_like(
            parameter
        )
        if blank_end and name.endswith(("embed_tokens.weight", "wte.weight", "lm_head.weight")):
            parameter.data[END] = 0
    model.save_pretrained(folder)
    for file in (home / "bytes").glob("tokenizer*"):
        shutil.copy(file, folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


def load_base(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def reply_loss(model, folder):
    """The mean over what transformers marks as the assistant's, each conversation alone."""
    tokenizer, losses = AutoTokenizer.from_pretrained(folder), []
    for chat in CHATS:
        found = tokenizer.apply_chat_template(chat, return_dict=True, return_assistant_tokens_mask=True)
        ids, mask = torch.tensor(found["input_ids"]), torch.tensor(found["assistant_masks"]).bool()
        each = torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:], reduction="none")
        losses.append(each[mask[1:]])
    return torch.cat(losses).mean()


def tune(treadle, home, base, out, steps, *options, rank=4):
    run = ["--from", base, "--lora", rank, "--out", out, "--steps", steps]
    return treadle.lines("train", home / "chats.jsonl", *run, *options, *EXACT)


def our_loss(treadle, home, model, *options):
    return treadle.summary("eval", model, home / "chats.jsonl", "--threads", 1, *options)["loss"]


@pytest.mark.parametrize(
    ("family", "tied", "blank_end"),
    [
        *((family, False, False) for family in FAMILIES),
        ("llama", True, True),
        ("llama", False, True),
        ("gpt2", True, True),
    ],
)
def test_peft_loads_our_adapter_and_finds_the_same_loss(treadle, home, tmp_path, family, tied, blank_end):
    base, out = (
        save_base(home, tmp_path / "base", family, blank_end, tie_word_embeddings=tied),
        tmp_path / "out",
    )
    tune(treadle, home, base, out, 4)
    assert ("trainable_token_indices" in (out / "adapter_config.json").read_text()) == blank_end
    ours = our_loss(treadle, home, out)
    assert ours < our_loss(treadle, home, base) - 0.05
    with torch.no_grad():
        assert ours == pytest.approx(
            reply_loss(peft.PeftModel.from_pretrained(load_base(base), out), out).item(), abs=1e-4
        )
        treadle("convert", out, tmp_path / "merged")
        assert ours == pytest.approx(reply_loss(load_base(tmp_path / "merged"), out).item(), abs=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": "all-linear", "lora_alpha": 8},
        {"target_modules": ["q_proj", "v_proj"], "layers_to_transform": [1], "use_rslora": True},
        {"target_modules": ["k_proj"], "trainable_token_indices": [END, ord("s")]},
    ],
)
def test_steps_from_an_adapter_of_pefts_are_pefts(treadle, home, tmp_path, settings):
    base, start, out = (
        save_base(home, tmp_path / "base", "llama", tie_word_embeddings=True),
        tmp_path / "start",
        tmp_path / "out",
    )
    model = peft.get_peft_model(load_base(base), peft.LoraConfig(r=4, init_lora_weights=False, **settings))
    model.save_pretrained(start)
    assert treadle.summary("tokenize", start, home / "text.txt", "--count")["count"] == 1700

    update = ["--optimizer", "sgd", "--lr", 0.1, "--schedule", "constant", "--warmup", 0, "--clip", 0]
    lines = tune(treadle, home, start, out, 3, *update, "--batch", 1)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.1)
    for line in lines[:-1]:
        loss = reply_loss(model, base)
        assert line["loss"] == pytest.approx(loss.item(), abs=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        again = peft.PeftModel.from_pretrained(load_base(base), out)
        assert reply_loss(again, base).item() == pytest.approx(reply_loss(model, base).item(), abs=1e-4)


def test_an_adapter_of_a_gguf_file_has_the_folders_row_order(treadle, home, tmp_path):
    base, out = save_base(home, tmp_path / "base", "llama", num_key_value_heads=2), tmp_path / "out"
    treadle("convert", base, tmp_path / "base.gguf")
    tune(treadle, home, tmp_path / "base.gguf", out, 8)
    with torch.no_grad():
        theirs = reply_loss(peft.PeftModel.from_pretrained(load_base(base), out), out).item()
    assert our_loss(treadle, home, out) == pytest.approx(theirs, abs=1e-4)
    assert our_loss(treadle, home, out, "--base", base) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.skipif(not find("llama-completion"), reason="llama.cpp is missing")
def test_llama_cpp_gives_the_merged_reply_with_the_saved_template_and_stops(treadle, home, tmp_path):
    out, merged = tmp_path / "out", tmp_path / "merged.gguf"
    tune(treadle, home, home / "bytes", out, 150, rank=8)
    treadle("convert", out, merged)
    assert reply(merged, "loom?", 96) == "it weaves"
