"""The ONNX models that are checked and timed against ONNX Runtime, and random inputs for them."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle" / "onnx"
Inputs = dict[str, np.ndarray[Any, Any]]


def export(model: Any, inputs: Inputs, free: list[str], path: Path, dynamo: bool) -> None:
    """Saves `model` with either of PyTorch's exporters. `free` names the axes whose sizes are left open."""
    import torch

    axes = {name: dict(enumerate(free)) for name in inputs}
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    sizes = {"dynamic_shapes": list(axes.values())} if dynamo else {"dynamic_axes": axes}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(), arguments, path, input_names=list(inputs), dynamo=dynamo, verbose=False, **sizes
        )


def exported(name: str, dynamo: bool, save: Callable[[Path], None]) -> Path:
    folder = FOLDER / f"{name}-{'dynamo' if dynamo else 'torchscript'}"
    if not folder.exists():
        unfinished = folder.with_suffix(".part")
        unfinished.mkdir(parents=True, exist_ok=True)
        save(unfinished / "model.onnx")
        unfinished.rename(folder)
    return folder / "model.onnx"


def token_inputs(batch: int, length: int) -> Inputs:
    """Each sequence after the first is padded a little more at its end."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    lengths = np.maximum(length - np.arange(batch) * max(length // 16, 1), 1)
    return {"input_ids": ids, "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64)}


def sentence_inputs(batch: int, length: int) -> Inputs:
    return {**token_inputs(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


def image_inputs(batch: int, side: int) -> Inputs:
    return {"image": np.random.default_rng(side).standard_normal((batch, 3, side, side), np.float32)}


def minilm(dynamo: bool, file: str = "model") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))


def logits_of(model: Any) -> Any:
    """A model of transformers as one that takes tensors and gives one."""
    import torch

    class Logits(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any, mask: Any = None) -> Any:
            return self.model(x, **({} if mask is None else {"attention_mask": mask})).logits

    return Logits()


def gpt2(dynamo: bool) -> Path:
    def save(path: Path) -> None:
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
        export(logits_of(model), token_inputs(2, 9), ["batch", "length"], path, dynamo)

    return exported("gpt2", dynamo, save)


def classifier(name: str, dynamo: bool, build: Callable[[Any], Any]) -> Path:
    """What `build` makes of transformers, with seeded weights and one random batch's statistics."""

    def save(path: Path) -> None:
        import torch
        import transformers

        torch.manual_seed(0)
        model = logits_of(build(transformers))
        for layer in model.modules():
            layer.momentum = None
        with torch.no_grad():
            model.train()(torch.randn(2, 3, 96, 96))
        export(model, image_inputs(2, 224), ["batch"], path, dynamo)

    return exported(name, dynamo, save)


def resnet18(dynamo: bool) -> Path:
    sizes = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    return classifier(
        "resnet18", dynamo, lambda t: t.ResNetForImageClassification(t.ResNetConfig(num_labels=1000, **sizes))
    )


def mobilenet(dynamo: bool) -> Path:
    settings = {"num_labels": 1000, "tf_padding": False}
    return classifier(
        "mobilenet", dynamo, lambda t: t.MobileNetV2ForImageClassification(t.MobileNetV2Config(**settings))
    )


class Subject(NamedTuple):
    path: Callable[[bool], Path]  # given whether torch.export or TorchScript is to export it
    inputs: Callable[[int, int], Inputs]
    checked: list[tuple[int, int]]  # batches, with lengths or sides
    timed: list[tuple[int, int]]
    tolerance: float = 1e-4


SUBJECTS = {
    "minilm": Subject(
        minilm, sentence_inputs, [(1, 1), (1, 7), (3, 5), (4, 130)], [(1, 16), (1, 128), (16, 64), (2, 512)]
    ),
    # An activation that is rounded the other way moves by a 255th of its tensor's range. ONNX Runtime's own
    # results, with and without its optimisations, are 4e-2 apart.
    "minilm-int8": Subject(
        partial(minilm, file="model_quantized"),
        sentence_inputs,
        [(1, 7), (4, 130)],
        [(1, 16), (16, 64)],
        1e-1,
    ),
    "resnet18": Subject(resnet18, image_inputs, [(1, 224), (3, 224)], [(1, 224), (8, 224)]),
    "mobilenet": Subject(mobilenet, image_inputs, [(1, 224), (3, 224)], [(1, 224), (8, 224)]),
    "gpt2": Subject(
        gpt2, token_inputs, [(1, 1), (1, 7), (3, 5), (2, 130)], [(1, 8), (1, 128), (4, 64), (1, 512)]
    ),
}
