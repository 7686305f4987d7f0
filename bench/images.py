"""Times the ops on images and signals beside PyTorch, both called op by op from Python, in f32."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import treadle as td

Call = Callable[..., Any]
Shape = tuple[int, ...]
IMAGE, DEEP, SMALL, PHOTO = (8, 64, 56, 56), (8, 384, 13, 13), (1, 16, 20, 20), (1, 3, 720, 1280)


class Case(NamedTuple):
    name: str
    shapes: list[Shape]
    ours: Call
    theirs: Call
    gradients: bool = False  # whether those of all operands are timed too


def both(ours: Call, theirs: Call, *arguments: object, **options: object) -> tuple[Call, Call]:
    return lambda *x: ours(*x, *arguments, **options), lambda *x: theirs(*x, *arguments, **options)


def conv(name: str, image: Shape, filters: Shape, gradients: bool = False, **options: int) -> Case:
    theirs = [F.conv1d, F.conv2d, F.conv3d][len(image) - 3]
    settings = {"padding": filters[-1] // 2, "groups": image[1] // filters[1], **options}
    return Case(name, [image, filters, filters[:1]], *both(td.conv, theirs, **settings), gradients)


def conv_transpose(image: Shape, filters: Shape, padding: int) -> Case:
    calls = both(td.conv_transpose, F.conv_transpose2d, stride=2, padding=padding)
    return Case("conv_transpose, stride 2", [image, filters], *calls)


def group_norm(image: Shape, groups: int, gradients: bool = False) -> Case:
    return Case(
        "group_norm",
        [image, image[1:2], image[1:2]],
        lambda x, weight, bias: td.group_norm(x, groups, weight, bias),
        lambda x, weight, bias: F.group_norm(x, groups, weight, bias),
        gradients,
    )


def batch_norm(image: Shape, gradients: bool = False) -> Case:
    return Case(
        "batch_norm, training",
        [image, image[1:2], image[1:2]],
        lambda x, weight, bias: td.batch_norm(x, None, None, weight, bias, True),
        lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, True),
        gradients,
    )


def interpolate(image: Shape, size: int, mode: Any, gradients: bool = False, antialias: bool = False) -> Case:
    return Case(
        f"interpolate, {mode}{', antialiased,' * antialias} to {size}",
        [image],
        lambda x: td.interpolate(x, size, mode, antialias=antialias),
        lambda x: F.interpolate(
            x, size, mode=mode if mode == "nearest" else f"bi{mode}", antialias=antialias
        ),
        gradients,
    )


def of_pairs(transform: Call) -> Call:
    return lambda x: transform(torch.view_as_complex(x))


CASES = [
    conv("conv", IMAGE, (64, 64, 3, 3)),
    conv("conv", DEEP, (256, 384, 3, 3)),
    conv("conv", SMALL, (24, 16, 3, 3)),
    conv("conv", IMAGE, (128, 64, 1, 1)),
    conv("conv, stride 2", (4, 3, 224, 224), (64, 3, 7, 7), stride=2),
    conv("conv, one axis", (1, 80, 3000), (384, 80, 3)),
    conv("conv, three axes", (1, 16, 16, 32, 32), (32, 16, 3, 3, 3)),
    conv("conv, 32 groups", (4, 256, 28, 28), (256, 8, 3, 3)),
    conv("conv, depthwise", IMAGE, (64, 1, 3, 3)),
    conv("conv, depthwise", DEEP, (384, 1, 7, 7)),
    conv("conv, depthwise", PHOTO, (3, 1, 5, 5)),
    conv("conv, depthwise, stride 2", IMAGE, (64, 1, 3, 3), stride=2),
    conv("conv", IMAGE, (64, 64, 3, 3), True),
    conv("conv", (64, 1, 28, 28), (32, 1, 5, 5), True),
    conv("conv, stride 2", IMAGE, (128, 64, 3, 3), True, stride=2),
    conv("conv, depthwise", IMAGE, (64, 1, 3, 3), True),
    conv("conv, depthwise, stride 2", IMAGE, (64, 1, 3, 3), True, stride=2),
    conv_transpose(IMAGE, (64, 32, 2, 2), 0),
    conv_transpose(DEEP, (384, 96, 4, 4), 1),
    Case("max_pool, 3 by 2", [IMAGE], *both(td.max_pool, F.max_pool2d, 3, 2, 1)),
    Case("max_pool, 2 by 2", [PHOTO], *both(td.max_pool, F.max_pool2d, 2)),
    Case("max_pool, 2 by 2", [IMAGE], *both(td.max_pool, F.max_pool2d, 2), True),
    Case("avg_pool, 2 by 2", [IMAGE], *both(td.avg_pool, F.avg_pool2d, 2)),
    Case("avg_pool, 2 by 2", [PHOTO], *both(td.avg_pool, F.avg_pool2d, 2)),
    Case("avg_pool, 3 by 1", [DEEP], *both(td.avg_pool, F.avg_pool2d, 3, 1, 1), True),
    Case("adaptive_avg_pool to 1", [DEEP], *both(td.adaptive_avg_pool, F.adaptive_avg_pool2d, 1)),
    Case("adaptive_avg_pool to 6", [DEEP], *both(td.adaptive_avg_pool, F.adaptive_avg_pool2d, 6)),
    group_norm(IMAGE, 8),
    group_norm(SMALL, 4),
    group_norm(DEEP, 32, True),
    batch_norm(IMAGE),
    batch_norm(IMAGE, True),
    batch_norm((256, 1024), True),
    Case(
        "batch_norm, inference",
        [IMAGE, *[(64,)] * 4],
        lambda x, mean, root, *affine: td.batch_norm(x, mean, root * root, *affine),
        lambda x, mean, root, *affine: F.batch_norm(x, mean, root * root, *affine),
    ),
    interpolate(IMAGE, 112, "linear"),
    interpolate(IMAGE, 112, "nearest"),
    interpolate(SMALL, 33, "cubic"),
    interpolate(PHOTO, 224, "linear"),
    interpolate(PHOTO, 224, "cubic", antialias=True),
    interpolate(DEEP, 26, "linear", True),
    Case(
        "grid_sample",
        [(4, 32, 56, 56), (4, 56, 56, 2)],
        *both(td.grid_sample, F.grid_sample, align_corners=False),
    ),
    Case(
        "einsum",
        [(8, 128, 12, 64)] * 2,
        lambda *x: td.einsum("bqhd,bkhd->bhqk", *x),
        lambda *x: torch.einsum("bqhd,bkhd->bhqk", *x),
    ),
    Case("rfft", [(3000, 400)], td.rfft, torch.fft.rfft),
    Case("rfft", [(1 << 18,)], td.rfft, torch.fft.rfft),
    Case("rfft", [(1024,)], td.rfft, torch.fft.rfft),
    Case("rfft", [(8, 44100)], td.rfft, torch.fft.rfft),
    Case("rfft, a prime length", [(16, 10007)], td.rfft, torch.fft.rfft),
    Case("fft", [(256, 2048, 2)], td.fft, of_pairs(torch.fft.fft)),
    Case("irfft", [(1000, 513, 2)], td.irfft, of_pairs(torch.fft.irfft)),
    Case(
        "stft, 400 every 160",
        [(480000,), (400,)],
        lambda x, window: td.stft(x, 400, 160, window),
        lambda x, window: torch.stft(x, 400, 160, window=window, return_complex=True),
    ),
]


def our_call(case: Case, arrays: list[Any]) -> Call:
    inputs = [td.tensor(x) for x in arrays]
    if not case.gradients:
        return lambda: case.ours(*inputs)
    dy, inputs = td.tensor(np.ones(case.ours(*inputs).shape, np.float32)), [x.track() for x in inputs]
    return lambda: td.gradients(case.ours(*inputs), inputs, dy)


def their_call(case: Case, arrays: list[Any]) -> Call:
    inputs = [torch.tensor(x, requires_grad=case.gradients) for x in arrays]
    if not case.gradients:
        return lambda: case.theirs(*inputs)
    dy = torch.ones_like(case.theirs(*inputs))
    return lambda: torch.autograd.grad(case.theirs(*inputs), inputs, dy)


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(calls: list[Call], budget: float) -> list[float]:
    """Of each call, taken in turns for about `budget` seconds, after a round to warm up."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + budget
    while len(rounds) < 4 or time.perf_counter() < end:
        rounds.append([seconds(call) for call in calls])
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench images", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only the cases whose names hold this")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.7, help="for each case (default: 0.7)")
    arguments = parser.parse_args()
    td.set_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    rng = np.random.default_rng(0)
    print("| Op | Operands | Treadle, ms | PyTorch, ms | Speed-up |\n|---|---|--:|--:|--:|")
    for case in CASES:
        name = case.name + ", with gradients" * case.gradients
        if arguments.filter not in name:
            continue
        arrays = [rng.standard_normal(shape, np.float32) for shape in case.shapes]
        own, peer = median_seconds([our_call(case, arrays), their_call(case, arrays)], arguments.seconds)
        operands = ", ".join(str(list(shape)) for shape in case.shapes[:2])
        print(f"| {name} | {operands} | {own * 1e3:.3g} | {peer * 1e3:.3g} | {peer / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
