"""Puts the call's name on the errors that cffi and this package raise for a wrong argument."""

import functools
import inspect
import reprlib
import traceback
from collections.abc import Callable
from types import FunctionType
from typing import Any

SPECIAL_METHODS = {"__init__", "__call__", "__getitem__", "__setitem__"}


def is_ours(module: object) -> bool:
    return str(module).startswith(f"{__package__}.")


def describe(value: object) -> str:
    """Tensors and arrays by their type alone."""
    return type(value).__name__ if hasattr(value, "shape") else reprlib.repr(value)


def is_about_arguments(error: Exception) -> bool:
    """Python names a call that lacks arguments itself, and a callback's errors are not ours to change."""
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return len(modules) > 1 and all(map(is_ours, modules))


def naming_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        try:
            return function(*given, **named)
        except ValueError as error:
            if type(error) is ValueError and ": " not in str(error) and is_about_arguments(error):
                error.args = (f"{function.__qualname__}: {error}",)
            raise
        except (TypeError, AttributeError, OverflowError) as error:
            if not is_about_arguments(error):
                raise
            cause = error.__cause__ or error  # an inner call of ours may have been named already
            bound = inspect.signature(function).bind(*given, **named).arguments
            listed = ", ".join(f"{name}={describe(value)}" for name, value in bound.items() if name != "self")
            kind = OverflowError if isinstance(error, OverflowError) else TypeError
            raise kind(f"{function.__qualname__}({listed}): {cause}") from cause

    return call


def name_errors(names: dict[str, Any]) -> None:
    """Wraps the public functions among `names`, and the methods of its classes."""
    for name, value in list(names.items()):
        if name.startswith("_") or not is_ours(getattr(value, "__module__", None)):
            continue
        if isinstance(value, FunctionType):
            names[name] = naming_errors(value)
        elif isinstance(value, type) and not issubclass(value, tuple | int):
            for key, method in list(vars(value).items()):
                if isinstance(method, FunctionType) and (key in SPECIAL_METHODS or not key.startswith("_")):
                    setattr(value, key, naming_errors(method))
