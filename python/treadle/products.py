"""Matrix products, the coarse ops of transformers, and losses: product.h, transformer.h and loss.h."""

from ._calls import Precision, as_precision, nonzero
from ._library import ffi, lib
from ._tensor import Operand, Tensor, adopt, apply, handle, handle_if_any

_TENSOR_RESULT = ffi.typeof("td_tensor **")


def matmul(a: Operand, b: Operand, *, out: Tensor | None = None) -> Tensor:
    return apply(lib.td_matmul, lib.td_matmul_into, out, handle(a), handle(b))


def matmul_with(a: Operand, b: Operand, *, precision: Precision = "f32", symmetric: bool = False) -> Tensor:
    """`symmetric` is a promise about the result, which saves up to half of the work."""
    return adopt(lib.td_matmul_with(handle(a), handle(b), [(as_precision(precision), symmetric)]))


def linear(
    x: Operand, weight: Operand, bias: Operand | None = None, *, precision: Precision = "f32"
) -> Tensor:
    """x [..., inputs] @ transpose(weight [outputs, inputs]) + bias."""
    return adopt(lib.td_linear(handle(x), handle(weight), [(handle_if_any(bias), as_precision(precision))]))


def encode(weight: Operand) -> Tensor:
    """A read-only copy laid out for inference, which `linear`, `embedding` and `decode` take."""
    return adopt(lib.td_encode(handle(weight)))


def decode(encoded: Tensor) -> Tensor:
    return adopt(lib.td_decode(encoded._handle))


def embedding(table: Operand, ids: Operand) -> Tensor:
    return adopt(lib.td_embedding(handle(table), handle(ids)))


def rms_norm(x: Operand, weight: Operand, epsilon: float = 1e-5) -> Tensor:
    return adopt(lib.td_rms_norm(handle(x), handle(weight), epsilon))


def layer_norm(x: Operand, weight: Operand, bias: Operand | None = None, epsilon: float = 1e-5) -> Tensor:
    return adopt(lib.td_layer_norm(handle(x), handle(weight), handle_if_any(bias), epsilon))


def rotary(
    x: Operand, cosine: Operand, sine: Operand, *, interleaved: bool = False, start: int = 0
) -> Tensor:
    """Turns pairs of columns of x [tokens, heads, width] by angles [tokens, pairs]."""
    return adopt(lib.td_rotary(handle(x), handle(cosine), handle(sine), [(interleaved, start)]))


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    scale: float | None = None,
    causal: bool = False,
    bounds: Operand | None = None,
    window: int | None = None,
    pages: Operand | None = None,
    sequences: Operand | None = None,
    precision: Precision = "f32",
) -> Tensor:
    """softmax(scale * q k^T) v, for q [queries, heads, width] and k and v [keys, kv heads, width]."""
    options = {
        "scale": nonzero("scale", scale),
        "causal": causal,
        "bounds": handle_if_any(bounds),
        "window": nonzero("window", window),
        "pages": handle_if_any(pages),
        "sequences": handle_if_any(sequences),
        "precision": as_precision(precision),
    }
    return adopt(lib.td_attention(handle(q), handle(k), handle(v), [options]))


def linear_cross_entropy(
    x: Operand,
    weight: Operand,
    targets: Operand,
    *,
    token_weights: Operand | None = None,
    precision: Precision = "f32",
) -> tuple[Tensor, Tensor]:
    """The weighted loss of logits x @ weight.T, which are never held whole, and each token's own loss."""
    losses = ffi.new(_TENSOR_RESULT)
    options = handle_if_any(token_weights), losses, as_precision(precision)
    loss = lib.td_linear_cross_entropy(handle(x), handle(weight), handle(targets), [options])
    return adopt(loss), adopt(losses[0])


def mean_squared_error(prediction: Operand, target: Operand) -> Tensor:
    return adopt(lib.td_mean_squared_error(handle(prediction), handle(target)))


def cross_entropy(logits: Operand, target: Operand) -> Tensor:
    """`target` holds each example's class, negative to leave it out, or each class's probability."""
    return adopt(lib.td_cross_entropy(handle(logits), handle(target)))
