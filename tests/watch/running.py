"""Runs `tdref.watch` in tests, without importing torch again for every run.

The child process is normally a new interpreter. Here it is forked from a server that has imported
torch once. Everything else is the same. `test_files.py` also tests the real way to start it.
"""

import multiprocessing
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from multiprocessing import forkserver
from unittest import mock

import pytest

import tdref
from tdref.oracle.watch.sandbox import child, process

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["torch", "torch._dynamo", "gymnasium", __name__])


def _become_child(folder, environment, output_files):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    multiprocessing.set_start_method(None, force=True)
    for descriptor, path in enumerate(output_files, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    child.main(folder)


class _ForkedChild:
    """The part of `subprocess.Popen` that `watch` uses."""

    def __init__(self, command, *, cwd, env, stdout, stderr, start_new_session):
        arguments = str(cwd), env, (stdout.name, stderr.name)
        self._process = _SERVER.Process(target=_become_child, args=arguments)
        self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode


@contextmanager
def forked_children():
    forkserver.ensure_running()
    with mock.patch.object(process, "subprocess", mock.Mock(Popen=_ForkedChild)):
        yield


def any_report(train, **options):
    """The report, whatever its verdict."""
    try:
        return tdref.watch(train, **options)
    except (tdref.Mismatch, tdref.Inconclusive) as error:
        return error.report


def report_of(script, *bugs, **options):
    """It runs in an empty folder, which is quicker to copy than the repository."""
    with (
        forked_children(),
        tempfile.TemporaryDirectory() as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.chdir(folder)
        return any_report(partial(script, *bugs), **options)


def light_report_of(script, *bugs, **options):
    """For a script without torch, whose child process must not have imported it."""
    return any_report(partial(script, *bugs), **options)
