"""The recipe that nanoGPT's README gives for a CPU, in eager PyTorch.

It trains a character-level GPT without biases on one text, and prints as JSON the seconds that its steps
took and its loss on every character of another.
"""

import argparse
import json
import math
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

LAYERS, HEADS, WIDTH = 4, 4, 128
BATCH, CONTEXT = 12, 64
WARM_UP, HIGHEST_RATE, LOWEST_RATE = 100, 1e-3, 1e-4

Weights = dict[str, torch.Tensor]


def create_weights(vocabulary: int) -> list[Weights]:
    """Those of the embeddings and the last norm, then each block's."""

    def normal(rows: int, columns: int, deviation: float = 0.02) -> torch.Tensor:
        return torch.randn(rows, columns) * deviation

    residual = 0.02 / math.sqrt(2 * LAYERS)
    outer = {
        "tokens": normal(vocabulary, WIDTH),
        "positions": normal(CONTEXT, WIDTH),
        "norm": torch.ones(WIDTH),
    }
    blocks = [
        {
            "attention_norm": torch.ones(WIDTH),
            "attention": normal(3 * WIDTH, WIDTH),
            "output": normal(WIDTH, WIDTH, residual),
            "mlp_norm": torch.ones(WIDTH),
            "up": normal(4 * WIDTH, WIDTH),
            "down": normal(WIDTH, 4 * WIDTH, residual),
        }
        for _ in range(LAYERS)
    ]
    return [outer, *blocks]


def loss_of(weights: list[Weights], windows: torch.Tensor) -> torch.Tensor:
    """The mean loss of `windows`, [batch, tokens + 1]."""

    def project(x: torch.Tensor, norm: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        return functional.linear(functional.layer_norm(x, [WIDTH], norm), matrix)

    outer, *blocks = weights
    ids, targets = windows[:, :-1], windows[:, 1:]
    x = functional.embedding(ids, outer["tokens"]) + outer["positions"][: ids.shape[1]]
    for block in blocks:
        parts = project(x, block["attention_norm"], block["attention"]).split(WIDTH, -1)
        query, key, value = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + functional.linear(attended.transpose(1, 2).flatten(2), block["output"])
        x = x + functional.linear(functional.gelu(project(x, block["mlp_norm"], block["up"])), block["down"])
    logits = project(x, outer["norm"], outer["tokens"])
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def rate_at(step: int, steps: int) -> float:
    if step < WARM_UP:
        return HIGHEST_RATE * (step + 1) / (WARM_UP + 1)
    remaining = (1 + math.cos(math.pi * (step - WARM_UP) / (steps - WARM_UP))) / 2
    return LOWEST_RATE + remaining * (HIGHEST_RATE - LOWEST_RATE)


def train(weights: list[Weights], ids: torch.Tensor, steps: int) -> float:
    """Returns the seconds that the steps took."""
    parameters = [tensor.requires_grad_() for group in weights for tensor in group.values()]
    groups = [
        {"params": [p for p in parameters if p.dim() == 2], "weight_decay": 0.1},
        {"params": [p for p in parameters if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    windows = ids.unfold(0, CONTEXT + 1, 1)
    start = time.perf_counter()
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step, steps)
        loss_of(weights, windows[torch.randint(len(windows), [BATCH])]).backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return time.perf_counter() - start


def evaluate(weights: list[Weights], ids: torch.Tensor) -> float:
    """The mean loss over windows laid end to end, as `treadle eval` has it."""
    windows = [ids[start : start + CONTEXT + 1] for start in range(0, len(ids) - 1, CONTEXT)]
    with torch.no_grad():
        total = sum(float(loss_of(weights, window[None])) * (len(window) - 1) for window in windows)
    return total / (len(ids) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path)
    parser.add_argument("held_out", type=Path)
    parser.add_argument("steps", type=int)
    parser.add_argument("threads", type=int)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    texts = [path.read_text(encoding="utf-8") for path in (options.training, options.held_out)]
    alphabet = {character: index for index, character in enumerate(sorted(set("".join(texts))))}
    training, held_out = (torch.tensor([alphabet[character] for character in text]) for text in texts)
    weights = create_weights(len(alphabet))
    seconds = train(weights, training, options.steps)
    print(json.dumps({"seconds": seconds, "loss": evaluate(weights, held_out)}))


if __name__ == "__main__":
    main()
