"""After `cmake --install`, programs outside the checkout build and run against both libraries."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror"]
TESTS = Path(__file__).parents[1]
PROGRAM = TESTS / "install/program.c"
EXAMPLE = TESTS.parent / "examples/builders_and_views.c"


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(treadle, tmp_path_factory):
    """An installation that was moved afterwards, so that any absolute path in it would fail."""
    folder = tmp_path_factory.mktemp("install")
    treadle.install(folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtreadle.a")).parent


def check_program(program, source, libraries, static):
    output = run(program, env=os.environ | {"LD_LIBRARY_PATH": str(libraries)})
    if source == EXAMPLE:
        assert output == (TESTS / "examples/views.txt").read_text()
    else:
        x, dy = np.array([[1, 2], [3, 4]]), np.ones((2, 2), int)
        assert output.split() == [str(value) for value in (dy @ x.T + x.T @ dy).flat]
    assert ("libtreadle.so" in run("readelf", "--dynamic", program)) != static


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(
    ("compiler", "source"),
    [("gcc -std=c11", EXAMPLE), ("gcc -std=c11", PROGRAM), ("g++ -std=c++11", PROGRAM)],
)
def test_a_program_builds_through_pkg_config(libraries, tmp_path, compiler, source, static):
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, "treadle", env=environment)
    if static:
        flags = flags.replace("-ltreadle", "-l:libtreadle.a")
    copy = shutil.copy(source, tmp_path)
    run(*compiler.split(), *STRICT, copy, "-o", tmp_path / "program", *shlex.split(flags))
    check_program(tmp_path / "program", source, libraries, static)


@pytest.mark.parametrize("static", [False, True])
def test_an_example_builds_through_find_package(prefix, libraries, tmp_path, static):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(program C)
        find_package(treadle REQUIRED {"COMPONENTS static" if static else ""})
        add_executable(program {shutil.copy(EXAMPLE, tmp_path)})
        target_link_libraries(program treadle::{"static" if static else "treadle"})
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    check_program(tmp_path / "build" / "program", EXAMPLE, libraries, static)


@pytest.mark.parametrize(
    ("library", "table"), [("libtreadle.so", "--dynamic"), ("libtreadle.a", "--extern-only")]
)
def test_the_exported_names_are_those_that_the_headers_declare(prefix, libraries, tmp_path, library, table):
    symbols = run("nm", table, "--defined-only", libraries / library)
    exported = set(re.findall(r"^\w+ \w (\S+)$", symbols, re.MULTILINE))

    listing, include = tmp_path / "prototypes", prefix / "include"
    run("gcc", "-I", include, "-fsyntax-only", "-aux-info", listing, "-x", "c", include / "treadle/treadle.h")
    declared = set(re.findall(r"\*/ extern [^(]*\b(td_\w+) \(", listing.read_text()))
    assert "td_matmul" in exported
    assert exported == declared


@pytest.mark.parametrize("compiler", ["gcc -x c -std=c11", "g++ -x c++ -std=c++11"])
def test_each_header_compiles_by_itself(prefix, compiler):
    headers = sorted((prefix / "include" / "treadle").iterdir())
    run(*compiler.split(), *STRICT, "-pedantic", "-fsyntax-only", "-I", prefix / "include", *headers)


def test_the_installed_command_runs(prefix, treadle):
    assert run(prefix / "bin" / "treadle", "--help") == treadle("--help").stdout
