"""From the same weights and data, `treadle train` takes the steps that PyTorch takes."""

import math

import pytest
import torch
import transformers

CONTEXT, BATCH, STEPS, WEIGHT_DECAY, CLIP = 24, 3, 10, 0.1, 0.5

# Exactly one batch of windows, so that their order does not matter.
TEXT = b"The loom stood by the window, and the treadle creaked all afternoon. Then it rained."[
    : BATCH * CONTEXT + 1
]

SHAPE = {"vocab_size": 257, "bos_token_id": 256, "eos_token_id": 256, "num_hidden_layers": 2,
         "hidden_size": 32, "num_attention_heads": 4, "max_position_embeddings": CONTEXT}  # fmt: skip
CONFIGS = {
    "gpt": lambda: transformers.GPT2Config(**SHAPE, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0),
    "llama": lambda: transformers.LlamaConfig(
        **SHAPE, num_key_value_heads=2, intermediate_size=56, tie_word_embeddings=False
    ),
    "deepseek": lambda: transformers.DeepseekV3Config(
        **SHAPE,
        num_key_value_heads=4,
        intermediate_size=56,
        first_k_dense_replace=2,
        q_lora_rank=24,
        kv_lora_rank=16,
        qk_nope_head_dim=8,
        qk_rope_head_dim=4,
        v_head_dim=8,
        tie_word_embeddings=True,
    ),
    "qwen3": lambda: transformers.Qwen3Config(
        **SHAPE,
        num_key_value_heads=2,
        intermediate_size=56,
        head_dim=12,
        use_sliding_window=True,
        sliding_window=5,
        max_window_layers=1,
        rope_parameters={"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 8},
    ),
}


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, five Newton-Schulz steps, and scaling to the size of AdamW's update."""

    def __init__(self, matrices, lr):
        super().__init__(matrices, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.mul_(0.9).add_(weight.grad)
            x = weight.grad + 0.9 * momentum
            x /= x.norm() + 1e-7
            for _ in range(5):
                gram = x @ x.T
                x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
            weight.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(
                group["lr"] * 0.2 * math.sqrt(max(weight.shape)) * x
            )


def optimizers_for(model, name, rate):
    def groups(parameters):
        return [{"params": [p], "weight_decay": WEIGHT_DECAY if p.dim() >= 2 else 0} for p in parameters]

    if name == "sgd":
        return [torch.optim.SGD(groups(model.parameters()), rate)]
    if name == "adamw":
        return [torch.optim.AdamW(groups(model.parameters()), rate)]
    hidden = {
        p for key, p in model.named_parameters() if p.dim() == 2 and (".layers." in key or ".h." in key)
    }
    rest = [p for p in model.parameters() if p not in hidden]
    return [Muon(list(hidden), rate), torch.optim.AdamW(groups(rest), rate, betas=(0.9, 0.95))]


def mean_loss(model):
    ids = torch.tensor(list(TEXT))
    logits = model(ids[:-1].view(BATCH, CONTEXT)).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[1:])


@pytest.mark.parametrize(("optimizer", "rate"), [("adamw", 3e-3), ("sgd", 0.3), ("muon", 3e-3)])
@pytest.mark.parametrize("family", CONFIGS)
def test_ten_steps_match_pytorch(treadle, tmp_path, family, optimizer, rate):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[family]())
    model.save_pretrained(tmp_path / "base")
    (tmp_path / "text.txt").write_bytes(TEXT)
    *steps, _ = treadle.lines(
        *[
            "train",
            tmp_path / "text.txt",
            "--from",
            tmp_path / "base",
            "--tokenizer",
            "bytes",
            "--out",
            tmp_path / "out",
        ],
        *["--steps", STEPS, "--batch", BATCH, "--accumulate", 2, "--val", "none", "--precision", "f32"],
        *[
            "--optimizer",
            optimizer,
            "--lr",
            rate,
            "--warmup",
            2,
            "--weight-decay",
            WEIGHT_DECAY,
            "--clip",
            CLIP,
        ],
    )
    assert len(steps) == STEPS and any(line["grad_norm"] > CLIP for line in steps)

    optimizers = optimizers_for(model, optimizer, rate)
    for line in steps:
        model.zero_grad()
        loss = mean_loss(model)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        assert line["loss"] == pytest.approx(loss.item(), abs=1e-4)
        assert line["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
        for each in optimizers:
            for group in each.param_groups:
                group["lr"] = line["lr"]
            each.step()

    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert mean_loss(tuned).item() == pytest.approx(mean_loss(model).item(), abs=1e-4)
    assert mean_loss(tuned).item() < steps[0]["loss"] - 0.2
