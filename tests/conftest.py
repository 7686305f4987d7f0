"""The `treadle` fixture, which runs the command that TREADLE names (default: build/treadle)."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


class Treadle:
    def __init__(self, path):
        self.path = str(path)

    def __call__(self, *arguments, status=0, under=(), **options):
        """Runs the command, checks its exit status (None: any) and returns the finished process.

        `under` is another command to start it with.
        """
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "encoding": "utf-8",
            "timeout": 300,
            **options,
        }
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run([*under, self.path, *map(str, arguments)], check=False, **options)
        assert status is None or result.returncode == status, result.stderr
        return result

    def install(self, prefix):
        """Installs the build that the command is from."""
        script = Path(__file__).parents[1] / "scripts/package.sh"
        install = ["bash", "-ec", 'source "$0" && install_build "$@"', script, Path(self.path).parent, prefix]
        subprocess.run(install, check=True)

    def lines(self, *arguments, **options):
        """The objects that the command prints with --json. The summary is the last."""
        output = self(*arguments, "--json", **options).stdout
        return [json.loads(line, parse_constant=pytest.fail) for line in output.split("\n")[:-1]]

    def summary(self, *arguments, **options):
        return self.lines(*arguments, **options)[-1]

    def error(self, *arguments, status=1, **options):
        """The one line with which the command refuses."""
        message = self(*arguments, status=status, **options).stderr
        assert message.count("\n") == 1, message
        return message


def pytest_configure(config):
    """Keeps tests from the real hub, cache, token and proxy, before anything reads them on import."""
    closed, home = socket.socket(), tempfile.TemporaryDirectory()
    config.add_cleanup(closed.close)
    config.add_cleanup(home.cleanup)
    closed.bind(("127.0.0.1", 0))  # the port is ours, and refuses connections
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{closed.getsockname()[1]}", HF_HOME=home.name)


@pytest.fixture(scope="module", autouse=True)
def perturbed_memory(request):
    """For the command's tests, glibc fills memory as it is allocated and as it is freed."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name == "cli":
            patch.setenv("MALLOC_PERTURB_", "165")
        yield


@pytest.fixture(scope="session")
def treadle():
    path = Path(os.environ.get("TREADLE", Path(__file__).parent.parent / "build" / "treadle")).resolve()
    assert path.is_file(), f"{path} is not built"
    return Treadle(path)
