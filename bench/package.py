"""Times the Python package's larger calls beside the libraries that do the same, on small and large inputs.

Each side runs in its own process, in turns, and a figure is its best round's median. Each call returns
something to compare with the other side's.
"""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from common import add_common_options, describe_machine, output_of, print_table, verdict
from running import SMALL
from workers import PYTORCH_ENVIRONMENT

Call = Callable[[], float]
THANK_YOU_VERY = [19503, 346, 1035]  # what follows is not in doubt, even in bf16


class Side:
    """Its methods take a size, prepare, and give the call that is timed."""

    def __init__(self, options: argparse.Namespace) -> None:
        from huggingface_hub import hf_hub_download

        self.folder: Path = options.folder
        self.published = Path(hf_hub_download(SMALL, "model.safetensors")).parent
        for name in "config.json", "tokenizer.json", "tokenizer_config.json":
            hf_hub_download(SMALL, name)
        self.corpus: str = options.corpus.read_text(encoding="utf-8")

    @staticmethod
    def values(*shape: int) -> Any:
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    def arrays(self, side: int) -> dict[str, Any]:
        return {f"layer.{i}": self.values(side, side) for i in range(20)}

    def messages(self, count: int) -> list[dict[str, str]]:
        return [
            {"role": ("user", "assistant")[i % 2], "content": self.corpus[200 * i : 200 * i + 200]}
            for i in range(count)
        ]

    def network(self, width: int) -> list[Any]:
        """A batch, and three layers' weights."""
        return [self.values(width, width) / math.sqrt(width) for _ in range(4)]


class Treadle(Side):
    def __init__(self, options: argparse.Namespace) -> None:
        import treadle

        super().__init__(options)
        self.td = treadle
        treadle.set_threads(options.threads)
        self.model = treadle.Model.load(self.published)

    def load(self, _: int) -> Call:
        load = self.td.Model.load
        return lambda: load(self.published).generate(THANK_YOU_VERY, max_tokens=1, temperature=0).ids[0]

    def generate(self, prompt: int) -> Call:
        ids = self.model.tokenize(self.corpus[: 10 * prompt])[:prompt]
        return lambda: len(self.model.generate(ids, max_tokens=12, temperature=0, ignore_end=True).ids)

    def logits(self, count: int) -> Call:
        ids = self.model.tokenize(self.corpus[: 10 * count])[:count]
        return lambda: float(self.model.logits(ids).numpy()[-1].max())

    def tokenize(self, characters: int) -> Call:
        text = self.corpus[:characters]
        return lambda: len(self.model.tokenize(text))

    def detokenize(self, characters: int) -> Call:
        ids = self.model.tokenize(self.corpus[:characters])
        return lambda: len(self.model.detokenize(ids))

    def render(self, count: int) -> Call:
        template, messages = self.td.Template.of(self.model), self.messages(count)
        assert template
        return lambda: len(template.render(messages, add_generation_prompt=True))

    def save(self, side: int) -> Call:
        tensors = {name: self.td.tensor(x) for name, x in self.arrays(side).items()}

        def call() -> float:
            self.td.save_safetensors(self.folder / "ours.safetensors", tensors)
            return len(tensors)

        return call

    def read(self, side: int) -> Call:
        self.save(side)()
        path = self.folder / "ours.safetensors"
        return lambda: sum(float(x.numpy()[:, 0].sum()) for x in self.td.load_tensors(path).values())

    def read_npy(self, side: int) -> Call:
        np.save(path := self.folder / "x.npy", self.values(side, side))
        return lambda: float(self.td.load_npy(path).numpy()[:, 0].sum())

    def backward(self, width: int) -> Call:
        x, *weights = map(self.td.tensor, self.network(width))
        weights = [weight.track() for weight in weights]

        def call() -> float:
            y = x
            for weight in weights:
                y = self.td.tanh(y @ weight)
            return float(self.td.gradients(self.td.sum(y * y), weights)[0].numpy()[0, 0])

        return call


class Peers(Side):
    def __init__(self, options: argparse.Namespace) -> None:
        import torch
        import transformers

        super().__init__(options)
        self.torch = torch
        torch.set_num_threads(options.threads)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.open_model: Callable[[Any], Any] = lambda dtype: (
            transformers.AutoModelForCausalLM.from_pretrained(self.published, dtype=dtype)
        )
        self.models = {dtype: self.open_model(dtype) for dtype in (torch.float32, torch.bfloat16)}
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.published)
        self.model = self.models[torch.float32]

    def ids(self, count: int) -> Any:
        return self.torch.tensor([self.tokenizer.encode(self.corpus[: 10 * count])[:count]])

    def load(self, _: int) -> Call:
        def call() -> float:
            with self.torch.inference_mode():
                model = self.open_model(self.torch.bfloat16)
                return int(model(self.torch.tensor([THANK_YOU_VERY])).logits[0, -1].argmax())

        return call

    def generate(self, prompt: int) -> Call:
        ids, model = self.ids(prompt), self.models[self.torch.bfloat16]
        return lambda: (
            int(model.generate(ids, min_new_tokens=12, max_new_tokens=12, do_sample=False).numel()) - prompt
        )

    def logits(self, count: int) -> Call:
        ids = self.ids(count)

        def call() -> float:
            with self.torch.inference_mode():
                return float(self.model(ids, use_cache=False).logits[0, -1].max())

        return call

    def tokenize(self, characters: int) -> Call:
        text, tokenizer = self.corpus[:characters], self.tokenizer.backend_tokenizer
        return lambda: len(tokenizer.encode_batch_fast([text])[0].ids)

    def detokenize(self, characters: int) -> Call:
        tokenizer = self.tokenizer.backend_tokenizer
        ids = tokenizer.encode(self.corpus[:characters]).ids
        return lambda: len(tokenizer.decode(ids))

    def render(self, count: int) -> Call:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        template, messages = environment.from_string(self.tokenizer.chat_template), self.messages(count)
        return lambda: len(template.render(messages=messages, add_generation_prompt=True))

    def save(self, side: int) -> Call:
        """It also waits for the disk, as Treadle always does."""
        from safetensors.numpy import save_file

        arrays, path = self.arrays(side), self.folder / "theirs.safetensors"

        def call() -> float:
            save_file(arrays, path)
            with path.open() as file:
                os.fsync(file)
            return len(arrays)

        return call

    def read(self, side: int) -> Call:
        from safetensors.numpy import load_file

        self.save(side)()
        path = self.folder / "theirs.safetensors"
        return lambda: sum(float(x[:, 0].sum()) for x in load_file(path).values())

    def read_npy(self, side: int) -> Call:
        np.save(path := self.folder / "x.npy", self.values(side, side))
        return lambda: float(np.load(path)[:, 0].sum())

    def backward(self, width: int) -> Call:
        x, *weights = map(self.torch.tensor, self.network(width))
        weights = [weight.requires_grad_() for weight in weights]

        def call() -> float:
            y = x
            for weight in weights:
                y = self.torch.tanh(y @ weight)
            return float(self.torch.autograd.grad((y * y).sum(), weights)[0][0, 0])

        return call


class Work(NamedTuple):
    title: str
    peer: str
    sizes: list[int]


SIDES = {"treadle": Treadle, "peers": Peers}
WORKS = {
    "load": Work("Load SmolLM2-135M and make {} token", "transformers, bf16", [1]),
    "generate": Work("Generate 12 tokens after {}", "transformers, bf16", [5, 300]),
    "logits": Work("Logits of {} tokens", "transformers, f32", [3, 200]),
    "tokenize": Work("Tokenize {:,} characters", "tokenizers", [40, 300_000]),
    "detokenize": Work("Detokenize {:,} characters", "tokenizers", [40, 300_000]),
    "render": Work("Render a chat of {} messages", "Jinja2", [2, 200]),
    "save": Work("Save 20 tensors of {0} x {0}", "safetensors", [10, 1000]),
    "read": Work("Load 20 tensors of {0} x {0}", "safetensors", [10, 1000]),
    "read_npy": Work("Load a .npy of {0} x {0}", "NumPy", [10, 4000]),
    "backward": Work("Gradients of three layers of {0} x {0}", "PyTorch", [8, 700]),
}


def timed(call: Call, seconds: float) -> tuple[float, float]:
    result, times = call(), list[float]()
    end = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench package", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a UTF-8 text of 300 kB or more")
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--seconds", type=float, default=0.15, help="for each figure (default: 0.15)")
    parser.add_argument("--rounds", type=int, default=2, help="(default: 2)")
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    add_common_options(parser)
    options = parser.parse_args()
    cases = [(name, size) for name in options.works for size in WORKS[name].sizes]
    if options.side:
        side = SIDES[options.side](options)
        print(json.dumps([timed(getattr(side, name)(size), options.seconds) for name, size in cases]))
        return

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *sys.argv, "--folder", folder, "--side"]
        environment = PYTORCH_ENVIRONMENT | {"OPENBLAS_NUM_THREADS": "1"}
        rounds = [
            [json.loads(output_of(*command, name, environment=environment)) for name in SIDES]
            for _ in range(options.rounds)
        ]
    rows = []
    for (name, size), (ours, found), (theirs, expected) in zip(cases, *np.min(rounds, axis=0), strict=True):
        title = WORKS[name].title.format(size)
        if not math.isclose(found, expected, rel_tol=1e-3):
            sys.exit(f"{title}: Treadle gave {found}, and the peer {expected}")
        times = [
            f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}" for seconds in (ours, theirs)
        ]
        rows.append([title, WORKS[name].peer, *times, verdict(theirs / ours, at_least=1)])
    print(f"{describe_machine(options)}.\n")
    print_table(["From Python", "Peer", "Treadle, ms", "Peer, ms", "Speed-up"], rows)


if __name__ == "__main__":
    main()
