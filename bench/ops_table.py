"""Every op of the benchmark: its operands, and the quickest way to call it in each peer."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Op:
    """ops_cases.py explains the operands' kinds, the dtypes and the layouts."""

    name: str
    numpy: str | None
    torch: str | None
    operands: str = "signed"
    dtypes: str = "f32 f64 i32"
    axes: tuple[int | None, ...] = (None,)
    layouts: str = "small medium large transposed broadcast"
    random: bool = False

    @property
    def python(self) -> str:
        """The call in Treadle's Python package."""
        arguments = [*"xyz"[: len(self.operands.split())], *["axis"] * (len(self.axes) > 1)]
        return PYTHON_CALLS.get(self.name, f"td.{self.name}({', '.join(arguments)})")


# Those that take more than their operands and then the axis.
PYTHON_CALLS = {
    **{f"to_{name}": f"td.cast(x, td.{name})" for name in ("f32", "f64", "f16", "bf16", "i32", "u8", "bool")},
    **{name: f"td.{name}((x, y), axis)" for name in ("concatenate", "stack")},
    **{name: f"td.{name}(x, axis, y, z)" for name in ("put", "index_add", "scatter", "scatter_add")},
    **{f"pad_{mode}": f"td.pad(x, ((2, 2), (2, 2)), '{mode}')" for mode in ("edge", "reflect", "wrap")},
    **{name: f"td.{name}(shape)" for name in ("zeros", "ones")},
    **{name: f"generator.{name}(shape)" for name in ("normal", "uniform")},
    **{
        f"{name}_window": f"td.{name}_window(count, symmetric=True)"
        for name in ("hann", "hamming", "blackman")
    },
    "add_number": "x + 3",
    "add_into": "td.add(x, y, out=z)",
    "sum_to": "td.sum_to(x, shape[1])",
    "top_k": "td.top_k(x, 3, axis)[0]",
    "pad": "td.pad(x, ((2, 2), (2, 2)))",
    "full": "td.full(shape, 3)",
    "arange": "td.arange(count)",
    "linspace": "td.linspace(0, 1, count)",
    "eye": "td.eye(*shape)",
    "causal_mask": "td.causal_mask(*shape, td.bool)",
    "random_integers": "generator.integers(shape, high=1000)",
    "permutation": "generator.permutation(count)",
    "sample_rows": "generator.sample_rows(x, shape[0], with_replacement=True)",
    "dropout": "generator.dropout(x, 0.25)",
    "slice": "x[1, 0:4:2]",
    "narrow": "td.narrow(x, 0, 1, 2)",
    "split": "td.split(x, (2, 2))[1]",
    "permute": "td.permute(x, (1, 0))",
    "reshape": "td.reshape(x, -1)",
    "expand": "td.expand(x, (2, 4, 4))",
    "flip": "td.flip(x, 0)",
    "unsqueeze": "td.unsqueeze(x, 0)",
    "sliding_windows": "td.sliding_windows(x, 1, 2)",
    "linear_cross_entropy": "td.linear_cross_entropy(x, y, z)[0]",
    "attention": "td.attention(x, y, z, causal=True)",
}

# Where the peers' names differ from ours, or another call is quicker.
NUMPY_ELEMENTS = {
    "truncate_divide": None,
    "rsqrt": "1 / np.sqrt(x)",
    "round": "np.rint(x)",
    "clip": "x.clip(y, z)",
    "relu": "np.maximum(x, 0)",
}
TORCH_ELEMENTS = {
    "truncate_divide": "torch.div(x, y, rounding_mode='trunc')",
    "power": "torch.pow(x, y)",
    "equal": "torch.eq(x, y)",
    "left_shift": "x << y",
    "right_shift": "x >> y",
    "leaky_relu": "torch.where(x > 0, x, x * y)",
    "softplus": "F.softplus(x)",
    "silu": "F.silu(x)",
    "gelu": "F.gelu(x)",
    "gelu_tanh": "F.gelu(x, approximate='tanh')",
    "swiglu": "F.silu(x) * y",
}

# The first of these rows that names a function gives its operands and dtypes.
ELEMENT_DOMAINS = [
    ("add multiply less maximum", "signed signed", "f32 f64 f16 bf16 i32 i64 u8"),
    ("subtract minimum equal not_equal less_equal greater greater_equal", "signed signed", "f32 f64 i32"),
    ("negative abs sign square relu", "signed", "f32 f64 i32"),
    ("truncate_divide floor_divide remainder fmod", "signed positive", "f32 f64 i32 i64"),
    ("power", "positive fraction", "f32 f64 i32"),
    ("clip", "signed fraction positive", "f32 f64 i32"),
    ("where", "truth signed signed", "f32 f64 i32"),
    ("exp gelu", "signed", "f32 f64 f16 bf16"),
    ("sqrt rsqrt reciprocal log log2 log10 log1p arccosh", "positive", "f32 f64"),
    ("arcsin arccos arctanh", "fraction", "f32 f64"),
    ("logical_and logical_or logical_xor logical_not", "truth truth", "bool"),
    (
        "bitwise_and bitwise_or bitwise_xor bitwise_not left_shift right_shift",
        "signed fraction",
        "i32 i64 u8",
    ),
]


def element_op(name: str, arity: int) -> Op:
    domains = (row[1:] for row in ELEMENT_DOMAINS if name in row[0].split())
    operands, dtypes = next(domains, ("signed signed signed", "f32 f64"))
    call = f"{name}({', '.join('xyz'[:arity])})"
    numpy = NUMPY_ELEMENTS.get(name, f"np.{call}" if hasattr(np, name) else None)
    layouts = Op.layouts + (" narrow stepped" if name in ("add", "exp") else "")
    torch = TORCH_ELEMENTS.get(name, f"torch.{call}")
    return Op(name, numpy, torch, " ".join(operands.split()[:arity]), dtypes, layouts=layouts)


def cast(target: str, name: str, dtypes: str) -> Op:
    numpy = f"x.astype(np.{name})" if hasattr(np, name) else None
    return Op(f"to_{target}", numpy, f"x.to(torch.{name})", "positive", dtypes)


def reduction(name: str, numpy: str, torch: str, operands: str = "signed", dtypes: str = Op.dtypes) -> Op:
    layouts = Op.layouts + (" narrow" if name in ("sum", "max", "argmax") else "")
    return Op(name, numpy, torch, operands, dtypes, (None, 0, 1), layouts)


def along(name: str, numpy: str | None, torch: str, operands: str, dtypes: str = "f32 f64") -> Op:
    return Op(name, numpy, torch, operands, dtypes, (0, 1), Op.layouts + " line")


def pad(name: str, numpy_mode: str, torch_mode: str) -> Op:
    torch = f"F.pad(x[None], (2, 2, 2, 2), '{torch_mode}')[0]" if name != "pad" else "F.pad(x, (2, 2, 2, 2))"
    return Op(name, f"np.pad(x, 2, '{numpy_mode}')", torch, dtypes="f32")


def builder(name: str, numpy: str | None, torch: str, random: bool = False) -> Op:
    return Op(name, numpy, torch, dtypes="f32", layouts="small medium large", random=random)


def view(name: str, numpy: str, torch: str) -> Op:
    return Op(name, numpy, torch, dtypes="f32", layouts="small")


CAUSAL_ATTENTION = (
    "F.scaled_dot_product_attention(*(t.transpose(0, 1)[None] for t in (x, y, z)), is_causal=True)"
)
ROTARY = "x * torch.cat((y, y), 1)[:, None] + x.roll(shape[2] // 2, 2) * torch.cat((-z, z), 1)[:, None]"

OTHER_OPS = [
    Op("copy", "x.copy()", "x.clone(memory_format=torch.contiguous_format)", dtypes="f32 f64 f16 u8",
       layouts=Op.layouts + " narrow stepped"),
    cast("f32", "float32", "f64 f16 bf16 i32 i64 u8"),
    cast("f64", "float64", "f32"),
    cast("f16", "float16", "f32"),
    cast("bf16", "bfloat16", "f32"),
    cast("i32", "int32", "f32 i64"),
    cast("u8", "uint8", "f32"),
    cast("bool", "bool", "f32"),
    Op("add_number", "x + 3", "x + 3"),
    Op("add_into", "np.add(x, y, z)", "torch.add(x, y, out=z)", "signed signed output", "f32",
       layouts="small medium large transposed permuted"),

    reduction("sum", "np.add.reduce(x, axis)", "x.sum(axis)", dtypes="f32 f64 bf16 i32"),
    reduction("absolute_sum", "np.abs(x).sum(axis)", "torch.linalg.vector_norm(x, 1, axis)", dtypes="f32"),
    reduction("product", "np.multiply.reduce(x, axis)", "x.prod() if axis is None else x.prod(axis)",
              "factors", "f32"),
    reduction("mean", "x.mean(axis)", "x.mean(axis)", dtypes="f32"),
    reduction("variance", "x.var(axis)", "x.var(axis, correction=0)", dtypes="f32 f64"),
    reduction("max", "np.maximum.reduce(x, axis)", "x.amax(axis)"),
    reduction("min", "np.minimum.reduce(x, axis)", "x.amin(axis)", dtypes="f32"),
    reduction("argmax", "x.argmax(axis)", "x.argmax(axis)"),
    reduction("argmin", "x.argmin(axis)", "x.argmin(axis)", dtypes="f32"),
    reduction("any", "x.any(axis)", "x.any(axis)", "last", "bool"),
    reduction("all", "x.all(axis)", "x.all(axis)", "all_but_last", "bool"),
    Op("sum_to", "np.add.reduce(x, 0)", "x.sum_to_size(shape[1])", dtypes="f32"),

    along("cumsum", "np.add.accumulate(x, axis)", "x.cumsum(axis)", "signed", "f32 f64 i64"),
    along("softmax", None, "x.softmax(axis)", "signed", "f32 f64 bf16"),
    along("log_softmax", None, "x.log_softmax(axis)", "signed", "f32"),
    along("sort", "np.sort(x, axis)", "x.sort(axis)[0]", "distinct", "f32 f64 i32"),
    along("argsort", "x.argsort(axis)", "x.argsort(axis)", "distinct"),
    along("top_k", None, "x.topk(3, axis)[0]", "distinct"),
    along("concatenate", "np.concatenate((x, y), axis)", "torch.cat((x, y), axis)", "signed signed", "f32"),
    along("stack", "np.stack((x, y), axis)", "torch.stack((x, y), axis)", "signed signed", "f32"),
    pad("pad", "constant", "constant"),
    pad("pad_edge", "edge", "replicate"),
    pad("pad_reflect", "reflect", "reflect"),
    pad("pad_wrap", "wrap", "circular"),
    along("take", "x.take(y, axis)", "x.index_select(axis, y)", "signed order"),
    along("put", None, "x.index_copy(axis, y, z)", "signed order signed", "f32"),
    along("index_add", None, "x.index_add(axis, y, z)", "signed order signed", "f32"),
    along("gather", "np.take_along_axis(x, y, axis)", "x.gather(axis, y)", "signed orders"),
    along("scatter", None, "x.scatter(axis, y, z)", "signed orders signed", "f32"),
    along("scatter_add", None, "x.scatter_add(axis, y, z)", "signed orders signed", "f32"),

    builder("zeros", "np.zeros(shape, np.float32)", "torch.zeros(shape)"),
    builder("ones", "np.ones(shape, np.float32)", "torch.ones(shape)"),
    builder("full", "np.full(shape, 3, np.float32)", "torch.full(shape, 3.0)"),
    builder("arange", "np.arange(count)", "torch.arange(count)"),
    builder("linspace", "np.linspace(0, 1, count, dtype=np.float32)", "torch.linspace(0, 1, count)"),
    builder("eye", "np.eye(*shape, dtype=np.float32)", "torch.eye(*shape)"),
    builder("causal_mask", "np.tri(*shape, shape[1] - shape[0], bool)",
            "torch.ones(shape, dtype=bool).tril_(shape[1] - shape[0])"),
    builder("hann_window", "np.hanning(count)", "torch.hann_window(count, False)"),
    builder("hamming_window", "np.hamming(count)", "torch.hamming_window(count, False)"),
    builder("blackman_window", "np.blackman(count)", "torch.blackman_window(count, False)"),
    builder("normal", "generator.standard_normal(shape, np.float32)", "torch.randn(shape)", random=True),
    builder("uniform", "generator.random(shape, np.float32)", "torch.rand(shape)", random=True),
    builder("random_integers", "generator.integers(0, 1000, shape)", "torch.randint(1000, shape)",
            random=True),
    builder("permutation", "generator.permutation(count)", "torch.randperm(count)", random=True),
    Op("sample_rows", "generator.choice(x, shape[0])", "x[torch.randint(shape[0], shape[:1])]", dtypes="f32",
       random=True),
    Op("dropout", None, "torch.dropout(x, 0.25, True)", dtypes="f32", random=True),

    view("slice", "x[1, 0:4:2]", "x[1, 0:4:2]"),
    view("narrow", "x[1:3]", "x.narrow(0, 1, 2)"),
    view("split", "(x[:2], x[2:])[1]", "x.split_with_sizes((2, 2))[1]"),
    view("permute", "x.transpose(1, 0)", "x.permute(1, 0)"),
    view("transpose", "x.T", "x.t()"),
    view("reshape", "x.reshape(-1)", "x.reshape(-1)"),
    view("expand", "np.broadcast_to(x, (2, 4, 4))", "x.expand(2, 4, 4)"),
    view("flip", "x[::-1]", "x.flip(0)"),
    view("squeeze", "x.squeeze()", "x.squeeze()"),
    view("unsqueeze", "x[None]", "x.unsqueeze(0)"),
    view("sliding_windows", "np.lib.stride_tricks.sliding_window_view(x, 2, 1)", "x.unfold(1, 2, 1)"),

    Op("embedding", "x.take(y, 0)", "torch.embedding(x, y)", "signed order", "f32", (0,)),
    Op("rms_norm", None, "F.rms_norm(x, shape[1:], y, 1e-5)", "signed row", "f32"),
    Op("layer_norm", None, "F.layer_norm(x, shape[1:], y, z)", "signed row row", "f32"),
    Op("mean_squared_error", None, "F.mse_loss(x, y)", "signed signed", "f32"),
    Op("cross_entropy", None, "F.cross_entropy(x, y)", "signed classes", "f32"),
]  # fmt: skip

# These ops' layouts are their operands' shapes, in which a final T stands for a transposed view.
SHAPED_OPS = [
    Op("matmul", "x @ y", "x @ y", "signed signed", "f32 f64",
       layouts="4x4,4x4 32x32,32x32 100x100,100x100 512x512,512x512 512x512T,512x512 512x512,512x512T "
               "1000x1200,1200 1000x1200T,1200 8x1000,1000x1200 100000,100000 1000x1,1x1200 "
               "2000x4x4,2000x4x4 32x64x64,32x64x64 32x64x64,64x64"),
    Op("linear", "x @ y.T + z", "F.linear(x, y, z)", "signed signed signed", "f32",
       layouts="4x4,4x4,4 1x1000,1200x1000,1200 256x512,512x512,512"),
    Op("rotary", None, ROTARY, "signed signed signed", "f32",
       layouts="1x2x8,1x4,1x4 1000x16x64,1000x32,1000x32"),
    Op("attention", None, CAUSAL_ATTENTION + "[0].transpose(0, 1)", "signed signed signed", "f32",
       layouts="4x1x4,4x1x4,4x1x4 256x8x64,256x8x64,256x8x64"),
    Op("linear_cross_entropy", None, "F.cross_entropy(F.linear(x, y), z)", "signed signed classes", "f32",
       layouts="4x4,4x4,4 256x256,2000x256,256"),
]  # fmt: skip
