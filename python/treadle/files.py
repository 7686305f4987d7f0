"""Tensors in SafeTensors and .npy files: format.h. A saved file appears whole or not at all."""

from collections.abc import Mapping

from ._calls import Path, as_path, as_text, checked, from_text, owned
from ._library import ffi, lib
from ._tensor import DType, Operand, Tensor, adopt, from_map, handle


def load_tensors(path: Path) -> dict[str, Tensor]:
    """All the tensors of a SafeTensors file, a .npy file or a model's folder."""
    return from_map(owned(lib.td_load_tensors(as_path(path)), lib.td_map_destroy))


def load_metadata(path: Path) -> dict[str, str]:
    file = owned(lib.td_tensor_file_open(as_path(path)), lib.td_tensor_file_close)
    entries: list[tuple[str, str]] = []
    while entry := lib.td_tensor_file_metadata(file, len(entries)):
        entries.append((from_text(entry.key), from_text(entry.value)))
    return dict(entries)


def save_safetensors(
    path: Path,
    tensors: Mapping[str, Operand],
    metadata: Mapping[str, str] | None = None,
    *,
    float_dtype: DType | None = None,
) -> None:
    """With `float_dtype`, every float tensor is saved as that."""
    named = owned(lib.td_map_create(), lib.td_map_destroy)
    for name, x in tensors.items():
        adopt(lib.td_map_add(named, as_text(name), handle(x)))
    texts = [(as_text(key), as_text(value)) for key, value in (metadata or {}).items()]
    options = ffi.new("td_metadata[]", texts), len(texts), float_dtype is not None, float_dtype or 0
    checked(lib.td_save_safetensors(as_path(path), named, [options]))


def load_npy(path: Path) -> Tensor:
    return adopt(lib.td_load_npy(as_path(path)))


def save_npy(path: Path, x: Operand) -> None:
    checked(lib.td_save_npy(as_path(path), handle(x)))
