"""What gradient.h has beside a Tensor's own `track`, `backward` and `grad`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ._calls import checked
from ._library import ffi, lib
from ._tensor import Operand, Tensor, adopt, handle_if_any, handles


@contextmanager
def no_tracking() -> Iterator[None]:
    """Inside, this thread's ops record nothing for gradients, and may write to parameters."""
    before = lib.td_set_tracking(False)
    try:
        yield
    finally:
        lib.td_set_tracking(before)


def gradients(y: Tensor, inputs: Sequence[Tensor], gradient: Operand | None = None) -> list[Tensor]:
    """Like `y.backward`, but it stores nothing, and the inputs may be any tracked tensors."""
    listed, count = handles(inputs)
    found = ffi.new("td_tensor *[]", count)
    checked(lib.td_gradients(y._handle, handle_if_any(gradient), listed, found, count))
    return [adopt(each) for each in found]
