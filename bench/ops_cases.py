"""The cases of the op benchmark: each op on each of its layouts, dtypes and axes, and the operands' values.

An op's first dtype is timed on all of its layouts, and the others on `medium` and `large` only.

  small, medium, large  contiguous: [4, 4], [100, 120], and the size that the options give
  transposed            large, with the first operand a transposed view; `permuted` has all of them so
  broadcast             large, with an element function's last operand a row, or else the first a row expanded
  narrow, line          as many elements, in three columns (and broadcast so) or along one axis
  stepped               large, with the first operand every other column of a wider one
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ops_table import OTHER_OPS, SHAPED_OPS, Op, element_op

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    kind: str
    dtype: str
    shape: Shape
    seed: int
    view: str = "plain"

    def describe(self, folder: Path) -> str:
        """VIEW:DTYPE:FILE, after writing the file if it is missing."""
        whole = self.dtype[0] in "iu"
        path = folder / f"{self.kind}-{whole}-{self.seed}-{'x'.join(map(str, self.shape))}.npy"
        if not path.exists():
            np.save(path, make_values(self.kind, whole, self.shape, self.seed))
        return f"{self.view}:{self.dtype}:{path}"


@dataclass(frozen=True)
class Case:
    op: Op
    dtype: str
    layout: str
    axis: int | None
    operands: list[Operand]

    @property
    def name(self) -> str:
        return f"{self.op.name} {self.dtype} {self.layout}" + (
            "" if self.axis is None else f" axis {self.axis}"
        )

    @property
    def elements(self) -> int:
        return max(math.prod(operand.shape) for operand in self.operands)


def make_values(kind: str, whole: bool, shape: Shape, seed: int) -> Any:
    generator, count = np.random.default_rng(seed), math.prod(shape)
    places = np.arange(count).reshape(shape)
    match kind.split("="):
        case ["signed" | "row" | "output"]:
            return generator.integers(0, 200, shape) - 100 if whole else generator.standard_normal(shape)
        case ["positive"]:
            return generator.integers(1, 10, shape) if whole else generator.uniform(1, 10, shape)
        case ["fraction"]:
            return generator.integers(0, 8, shape) if whole else generator.uniform(-0.99, 0.99, shape)
        case ["factors"]:  # whose product is exact in any order
            return generator.choice([-1.0, 1.0], shape) * (1 + (generator.random(shape) < 4 / count))
        case ["distinct"]:
            return generator.permutation(count).reshape(shape) - count / 2
        case ["truth"]:
            return generator.random(shape) < 0.5
        case ["last"]:
            return places == count - 1
        case ["all_but_last"]:
            return places != count - 1
        case ["classes", limit]:
            return generator.integers(0, int(limit), shape)
        case ["orders", axis]:  # a permutation on each line along the axis
            return generator.permuted(np.indices(shape)[int(axis)], axis=int(axis))
    raise ValueError(kind)


def make_operand(kind: str, dtype: str, shape: Shape, axis: int, seed: int, view: str) -> Operand:
    """`shape` is that of the op's first operand, from which some kinds work out their own."""
    match kind:
        case "order":
            return Operand("orders=0", "i64", (shape[axis],), seed)
        case "orders":
            return Operand(f"orders={axis}", "i64", shape, seed)
        case "classes":
            return Operand(f"classes={shape[1]}", "i64", shape[:1], seed)
        case "row":
            return Operand(kind, dtype, shape[1:], seed)
    if view == "stepped":
        shape = (shape[0], 2 * shape[1])
    return Operand(kind, "bool" if kind == "truth" else dtype, shape, seed, view)


def layout_operands(
    op: Op, dtype: str, layout: str, axis: int, large: Shape, is_element: bool
) -> list[Operand]:
    count = math.prod(large)
    shapes = {"small": (4, 4), "medium": (100, 120), "narrow": (count // 3, 3), "line": (count,)}
    shape, kinds = shapes.get(layout, large), op.operands.split()
    views = [layout if layout in ("transposed", "stepped") else "plain", "plain", "plain"]
    if layout == "permuted":
        views = ["transposed"] * 3
    by_row = is_element and len(kinds) > 1 and layout in ("broadcast", "narrow")
    if layout == "broadcast" and not by_row:
        views[0] = "repeated"
    return [
        make_operand(kind, dtype, shape[1:] if by_row and i == len(kinds) - 1 else shape, axis, i, views[i])
        for i, kind in enumerate(kinds)
    ]


def shaped_operands(op: Op, dtype: str, layout: str) -> list[Operand]:
    operands: list[Operand] = []
    for i, (kind, text) in enumerate(zip(op.operands.split(), layout.split(","), strict=True)):
        shape = tuple(map(int, text.rstrip("T").split("x")))
        if kind == "classes":
            shape += operands[-1].shape[:1]
        operands.append(make_operand(kind, dtype, shape, 0, i, "transposed" if "T" in text else "plain"))
    return operands


def all_cases(element_arities: dict[str, int], large: Shape) -> Iterator[Case]:
    for op in [*map(element_op, element_arities, element_arities.values()), *OTHER_OPS]:
        for number, dtype in enumerate(op.dtypes.split()):
            for layout in ("medium", "large") if number else op.layouts.split():
                for axis in op.axes[:1] if layout == "line" else op.axes:
                    operands = layout_operands(
                        op, dtype, layout, axis or 0, large, op.name in element_arities
                    )
                    yield Case(op, dtype, layout, axis, operands)
    for op in SHAPED_OPS:
        for dtype in op.dtypes.split():
            for layout in op.layouts.split():
                yield Case(op, dtype, layout, None, shaped_operands(op, dtype, layout))
