"""Tensors with gradients, and transformers: a thin layer over libtreadle, whose headers are the reference."""

from . import _calls, _library, _naming
from ._calls import Device as Device
from ._calls import device as device
from ._calls import devices as devices
from ._calls import isa as isa
from ._calls import set_device as set_device
from ._calls import set_threads as set_threads
from ._calls import threads as threads
from ._calls import wait as wait
from ._tensor import DType as DType
from ._tensor import Tensor as Tensor
from ._tensor import from_dlpack as from_dlpack
from ._tensor import tensor as tensor
from ._tensor import to_device as to_device
from .builders import *
from .chat import *
from .elements import *
from .files import *
from .gradient import *
from .graph import *
from .images import *
from .indexing import *
from .kernel import *
from .model import *
from .onnx import *
from .products import *
from .reductions import *
from .selection import *
from .signals import *
from .views import *

_naming.name_errors(globals())

__version__ = _calls.from_text(_library.lib.td_version())

f32, f64, f16, bf16 = DType.f32, DType.f64, DType.f16, DType.bf16
i8, i16, i32, i64 = DType.i8, DType.i16, DType.i32, DType.i64
u8, u16, u32, u64 = DType.u8, DType.u16, DType.u32, DType.u64
bool = DType.bool
