"""The models and batches that training is measured on."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers


@dataclass(frozen=True)
class Shape:
    name: str
    family: str  # gpt, llama or deepseek
    layers: int
    heads: int
    kv_heads: int
    width: int
    feed_forward: int
    vocabulary: int
    batch: int
    context: int
    ranks: tuple[int, int] = (0, 0)  # deepseek: of the queries, and of the keys and values
    memory_target: float = 0.5  # Treadle's peak over PyTorch's, at most

    def __str__(self) -> str:
        ranks = f", ranks {self.ranks[0]} and {self.ranks[1]}" if self.family == "deepseek" else ""
        return (
            f"{self.name}: {self.family}, {self.layers} layers, heads {self.heads}/{self.kv_heads}, "
            f"width {self.width}, feed-forward {self.feed_forward}, vocabulary {self.vocabulary}{ranks}, "
            f"batch {self.batch} x {self.context}"
        )


STANDARD = {
    shape.name: shape
    for shape in (
        Shape("tiny", "gpt", 4, 4, 4, 128, 512, 257, 12, 64),
        Shape("small", "llama", 6, 6, 2, 384, 1024, 4096, 8, 256),
        Shape("long", "llama", 4, 4, 4, 256, 704, 4096, 1, 2048),
        Shape("latent", "deepseek", 5, 4, 4, 512, 1024, 257, 2, 256, ranks=(256, 128)),
        # Weights and optimiser state dominate here, and they are the same size on both sides.
        Shape("gpt2", "gpt", 12, 12, 12, 768, 3072, 50257, 4, 64, memory_target=0.75),
    )
}


def odd_shapes(seed: int) -> list[Shape]:
    """One shape of each family, with sizes that no kernel was tuned for."""
    draw = random.Random(seed)
    shapes = []
    for family in ("gpt", "llama", "deepseek"):
        heads = draw.randint(3, 7)
        groups = [count for count in range(1, heads + 1) if heads % count == 0]
        width = heads * draw.randrange(36, 81, 4)
        context = draw.randint(50, 600)
        shapes.append(
            Shape(
                name=f"odd-{family}",
                family=family,
                layers=draw.randint(2, 6),
                heads=heads,
                kv_heads=draw.choice(groups) if family == "llama" else heads,
                width=width,
                feed_forward=draw.randint(2 * width, 4 * width),
                vocabulary=draw.randint(300, 6000),
                batch=max(1, draw.randint(600, 1800) // context),
                context=context,
                ranks=(draw.randint(width // 3, width // 2), draw.randint(width // 5, width // 3)),
            )
        )
    return shapes


def configure(shape: Shape) -> transformers.PreTrainedConfig:
    """The shape as transformers describes it: tied embeddings, no dropout, fused GELU."""
    common = {
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": shape.context,
        "tie_word_embeddings": True,
        "use_cache": False,
        "bos_token_id": shape.vocabulary - 1,
        "eos_token_id": shape.vocabulary - 1,
    }
    if shape.family == "gpt":
        return transformers.AutoConfig.for_model(
            "gpt2",
            n_inner=shape.feed_forward,
            activation_function="gelu_pytorch_tanh",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            **common,
        )
    common |= {"intermediate_size": shape.feed_forward, "num_key_value_heads": shape.kv_heads}
    if shape.family == "llama":
        return transformers.AutoConfig.for_model("llama", **common)
    head = shape.width // shape.heads  # keys as wide as values, which PyTorch's fastest attention needs
    return transformers.AutoConfig.for_model(
        "deepseek_v3",
        q_lora_rank=shape.ranks[0],
        kv_lora_rank=shape.ranks[1],
        qk_nope_head_dim=head // 2,
        qk_rope_head_dim=head // 2,
        v_head_dim=head,
        first_k_dense_replace=shape.layers,
        **common,
    )


def create_model(config: transformers.PreTrainedConfig) -> transformers.PreTrainedModel:
    """A new model, with the same weights in every process."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model: transformers.PreTrainedModel = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="sdpa"
    )
    return model


def write_batches(shape: Shape, path: Path, count: int = 64) -> None:
    """Writes i32 ids, [count, batch, context + 1]. They follow Zipf's law, so there is something to learn."""
    weights = 1 / np.arange(1, shape.vocabulary + 1)
    size = (count, shape.batch, shape.context + 1)
    ids = np.random.default_rng(0).choice(shape.vocabulary, size, p=weights / weights.sum())
    np.save(path, ids.astype(np.int32))
