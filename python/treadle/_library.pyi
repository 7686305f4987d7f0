# The extension module that ../print_module.py prints from the headers.
from typing import Any

ffi: Any
lib: Any
