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


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(treadle, tmp_path_factory):
    """An installation that was moved afterwards, so that any absolute path in it would fail."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", Path(treadle.path).parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtreadle.a")).parent


@pytest.fixture
def source(tmp_path):
    return shutil.copy(Path(__file__).with_name("program.c"), tmp_path)


def check_program(program, libraries, static):
    x, dy = np.array([[1, 2], [3, 4]]), np.ones((2, 2), int)
    output = run(program, env=os.environ | {"LD_LIBRARY_PATH": str(libraries)})
    assert output.split() == [str(value) for value in (dy @ x.T + x.T @ dy).flat]
    assert ("libtreadle.so" in run("readelf", "--dynamic", program)) != static


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("compiler", ["gcc -std=c11", "g++ -std=c++11"])
def test_a_program_builds_through_pkg_config(libraries, source, tmp_path, compiler, static):
    environment = os.environ | {"PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", *["--static"] * static, "treadle", env=environment)
    if static:
        flags = flags.replace("-ltreadle", "-l:libtreadle.a")
    run(*compiler.split(), *STRICT, source, "-o", tmp_path / "program", *shlex.split(flags))
    check_program(tmp_path / "program", libraries, static)


@pytest.mark.parametrize("static", [False, True])
def test_a_program_builds_through_find_package(prefix, libraries, source, tmp_path, static):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(program C)
        find_package(treadle REQUIRED {"COMPONENTS static" if static else ""})
        add_executable(program {source})
        target_link_libraries(program treadle::{"static" if static else "treadle"})
    """)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    check_program(tmp_path / "build" / "program", libraries, static)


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
