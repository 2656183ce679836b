"""Python processes that are forked from a server, which has already imported the libraries.

A new interpreter needs several seconds for those imports.
"""

import ctypes
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

_CLONE_NEWNET = 0x40000000


def _run_python(arguments, environment, output_paths, network_namespace):
    import torch

    from dglke_sub.runtime import jit

    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    if network_namespace:
        with open(f"/var/run/netns/{network_namespace}") as file:
            assert ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET) == 0
    torch.set_num_threads(1)
    jit._IMPORT_PID = os.getpid()  # The server has no OpenMP pool, so parallel kernels are safe.
    option, *sys.argv = arguments
    if option == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        exec(sys.argv[0], {"__name__": "__main__"})


def _start_process(*arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.preload"])
    process = context.Process(target=_run_python, args=arguments)
    paths = str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(paths)):  # The server ignores sys.path.
        process.start()
    return process


class ForkedPython:
    """Like `Popen([sys.executable, *arguments])` with piped text output, for `-m` and `-c`.

    `network_namespace` names one that the test made with `ip netns add`.
    """

    def __init__(self, arguments, env=None, network_namespace=None):
        self.arguments = list(map(str, arguments))
        self._directory = tempfile.TemporaryDirectory()
        self._output_paths = [Path(self._directory.name, name) for name in ("stdout", "stderr")]
        for path in self._output_paths:
            path.touch()
        inputs = self.arguments, dict(env or os.environ), self._output_paths, network_namespace
        self._process = _start_process(*inputs)

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def read_output(self):
        """Return what the process has written so far to stdout and to stderr."""
        return tuple(path.read_text("utf-8") for path in self._output_paths)

    def communicate(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.arguments, timeout)
        return self.read_output()
