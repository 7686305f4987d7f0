"""Every way in which the manual's code is changed before it is run, each with its reason."""

import re

# Tests download nothing. These names are in a prepared cache, as a tiny model of our own.
HUB_NAMES = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]

# The `treadle` on the path. It shortens training, and keeps a server to a free port on loopback.
COMMAND = """#!/bin/sh
case "$* " in "train "*" --size "*) set -- "$@" --layers 1 ;; esac
case "$* " in
"train "*" --epochs "*) ;;
"train "*" --minutes "*) set -- "$@" --minutes 0.01 ;;
"train "*) set -- "$@" --steps 3 ;;
"serve "*) set -- "$@" --host 127.0.0.1 --port 0 --json ;;
esac
exec "$INSTALLED/bin/treadle" "$@"
"""

MPI_ON_LOOPBACK = "--mca btl self,vader --mca pml ob1 --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1"

# What a shell line has, and what runs in its place. The shell still parses what follows a `:`.
SHELL = [
    # These suites hold this test, or download. test_manual_names.py checks their words and options.
    (r"\./run\b", ":"),
    # A test installs nothing on the system, and reaches no registry.
    (r"\bsudo (apt|apt-get|ldconfig)\b", ":"),
    (r"\bpip install\b", ":"),
    (r"\bsudo (cmake --install build)", r"\1 --prefix ~/.local"),
    # The build's record of the user's own installation stays as it is.
    (r"\bcmake --install build\b", 'cmake --install "$BUILD" --component main'),
    # A build takes minutes. It is configured, and then only planned, which still needs its targets to exist.
    (r"\bcmake -S \. -B build\b", 'cmake -S "$CHECKOUT" -B configured -G Ninja'),
    (r"\bcmake --build build( --target \w+)?", r"cmake --build configured\1 -- -n"),
    (r"\bninja -C build (\w+)", r'ninja -C "$BUILD" -t query \1'),
    # There may be no GPU. `./run test opencl` and `./run gpu` test the devices.
    (r"(--device |TREADLE_TEST_DEVICE=)(cuda|opencl)\S*", r"\1cpu"),
    # There is one machine, and no Slurm.
    (r"\bmpirun (.*)--host \S+", rf"mpirun --allow-run-as-root --oversubscribe {MPI_ON_LOOPBACK} \1"),
    (r"\bsrun .*?(?=treadle)", ""),
]

# The same for C and Python, where the page shows no output that this would change.
PROGRAMS = [(r"\b(steps ?= ?)\d+", r"\g<1>3")]

# Blocks that are no programs, by how they begin, and the file of the checkout that must hold them.
EXCERPTS = {"FUNCTION(": "src/expr/rows.h"}


def changed(code, changes):
    for pattern, replacement in changes:
        code = re.sub(pattern, replacement, code)
    return code
