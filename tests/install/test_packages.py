"""The Debian package, the tarball, the man page and completion, each tried outside the checkout."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, stdin=subprocess.DEVNULL, **options)


@pytest.fixture(scope="module")
def packages(treadle, tmp_path_factory):
    out = tmp_path_factory.mktemp("packages")
    script = 'source "$0" && make_packages "$@"'
    run("bash", "-euo", "pipefail", "-c", script, ROOT / "scripts/package.sh", Path(treadle.path).parent, out)
    return out


@pytest.fixture(scope="module")
def tree(packages):
    run("tar", "-xf", *packages.glob("*.tar.gz"), "-C", packages)
    return next(path for path in packages.iterdir() if path.is_dir())


def train_and_generate(command, folder):
    (folder / "text.txt").write_text("warp and weft, " * 200)
    run(
        command,
        "train",
        "text.txt",
        "--out",
        "model",
        "--layers",
        1,
        "--steps",
        150,
        "--threads",
        1,
        cwd=folder,
    )
    return run(command, "generate", "model", "warp and", "--temperature", 0, "--max-tokens", 11, cwd=folder)


def test_the_tarball_needs_only_glibc_and_trains(tree, tmp_path):
    found = re.findall(r"=> (\S+)", run("ldd", tree / "bin/treadle", tree / "lib/libtreadle.so"))
    assert {Path(path).name for path in found if not path.startswith(str(tree))} <= {"libc.so.6", "libm.so.6"}
    assert " weft, warp" in train_and_generate(tree / "bin/treadle", tmp_path)


def test_the_tarball_carries_what_is_loaded_on_demand(tree):
    result = subprocess.run(
        [tree / "bin/treadle", "inspect", "nobody/nothing"],
        env=os.environ | {"LD_DEBUG": "libs"},
        capture_output=True,
        text=True,
    )
    loaded = {Path(path).name: path for path in re.findall(r"calling init: (\S+)", result.stderr)}
    assert all(loaded[name].startswith(str(tree)) for name in ("libcurl.so.4", "libssl.so.3"))
    assert (tree / "lib/treadle/libmicrohttpd.so.12").is_file()
    assert (tree / "share/doc/treadle/carried/libmicrohttpd12").is_file()


def test_the_debian_package_names_its_needs_and_trains(packages, tmp_path):
    (package,) = packages.glob("treadle_*.deb")
    needs = run("dpkg-deb", "--field", package, "Depends")
    assert all(name in needs for name in ("libjson-c", "libcurl4", "libmicrohttpd12")) and "mpi" not in needs
    run("dpkg-deb", "--extract", package, tmp_path)
    assert " weft, warp" in train_and_generate(tmp_path / "usr/bin/treadle", tmp_path)


def test_the_man_page_has_every_option_of_every_command(tree, treadle):
    page = run(
        "man",
        "--warnings",
        "-l",
        tree / "share/man/man1/treadle.1",
        stderr=subprocess.STDOUT,
        env=os.environ | {"MANWIDTH": "80"},
    )
    assert "warning" not in page and max(map(len, page.splitlines())) <= 80
    for command in re.findall(r"^  ([a-z][a-z-]+)  ", treadle("--help").stdout, re.MULTILINE):
        assert "".join(treadle(command, "--help").stdout.split()[1:]) in "".join(page.split())


COMPLETIONS = [
    ("tok", "tokenize"),
    ("train --resu", "--resume"),
    ("convert a b --type q5", "q5_k_m"),
    ("eval te", "text.txt"),
    ("help conv", "convert"),
    ("train --arch=g", "--arch=gpt"),
    ("train --val=te", "--val=text.txt"),
]


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_shell_completes_commands_options_choices_and_files(tree, tmp_path, shell):
    (tmp_path / "text.txt").touch()
    start, setup = {
        "bash": (["bash", "--norc", "-i"], f"source {tree}/share/bash-completion/completions/treadle"),
        "zsh": (
            ["zsh", "-fi"],
            f"bindkey -e; fpath+={tree}/share/zsh/vendor-completions; autoload compinit; compinit -uD",
        ),
    }[shell]
    # Each line is completed, and then Ctrl-A goes to its start, to have it written down and not run.
    typed = "".join(f"treadle {begun}\t\x01echo >>.lines \n" for begun, _ in COMPLETIONS)
    ours, theirs = pty.openpty()
    environment = {"PATH": f"{tree}/bin:{os.environ['PATH']}", "TERM": "xterm", "HOME": str(tmp_path)}
    with subprocess.Popen(
        start,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=tmp_path,
        env=environment,
        start_new_session=True,
    ):
        os.close(theirs)
        os.write(ours, f"{setup}\n{typed}exit\n".encode())
        with pytest.raises(OSError):  # as the shell closes the terminal
            while os.read(ours, 4096):
                pass
    os.close(ours)
    assert [line.split()[-1] for line in (tmp_path / ".lines").read_text().splitlines()] == [
        whole for _, whole in COMPLETIONS
    ]
