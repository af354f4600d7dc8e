"""Runs a notebook's code cells in the child process, one after another, as "Run all" does.

IPython's transformer turns each magic and shell line into a call of `get_ipython()`. Here that
returns a stand-in for IPython's shell, which runs the few magics that affect the Python code and
ignores all others. So `!pip install` and `%%bash` do nothing.

To reach a notebook's later agents, the cells that train the earlier ones are *interrupted* at their
first environment step. A later cell may then fail for lack of their results, and is passed over.
"""

import ast
import builtins
import inspect
import linecache
import os
import re
import runpy
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from tdref.extras import require
from tdref.oracle.watch.recorders.cells import CellRecorder, Interrupted
from tdref.oracle.watch.sandbox.messages import CellFailed, NotebookFinished

# Their text is Python code, which they only time, profile or silence.
_MAGICS_AROUND_CODE = ("time", "timeit", "prun", "capture")


def run_notebook(path: str, cells: Sequence[str], interrupted_cells: Sequence[int]) -> None:
    sys.argv = [path]
    os.chdir(os.path.dirname(path))  # Jupyter starts a kernel in the notebook's folder.
    sys.path.insert(0, os.getcwd())
    shell = _Shell()
    recorder = CellRecorder.current or CellRecorder(send=_ignore)
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
    for number, source in enumerate(cells, start=1):
        recorder.start_cell(number, interrupt=number in interrupted_cells)
        try:
            shell.run_cell(source, f"{path}[cell {number}]")
        except Interrupted:
            continue
        except Exception:
            if number < min(interrupted_cells, default=number + 1):
                raise
            recorder.send(CellFailed(number))
        if recorder.has_trained_network:
            return  # The recorders follow one deep agent in each run.
    recorder.send(NotebookFinished())


class _Shell:
    def __init__(self) -> None:
        module = sys.modules["__main__"] = ModuleType("__main__")
        self.user_ns = vars(module)
        self._filename = ""
        vars(builtins).update(get_ipython=lambda: self, display=_ignore)

    def run_cell(self, source: str, filename: str) -> None:
        self._filename = filename
        try:
            code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError:  # IPython is slow to import, and plain Python does not need it.
            source = _as_python(source)
            code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        result = eval(code, self.user_ns)
        if inspect.iscoroutine(result):
            import asyncio  # It is slow to import, and rarely needed.

            asyncio.run(result)

    def run_cell_magic(self, name: str, line: str, body: str) -> None:
        if name in _MAGICS_AROUND_CODE:
            self.run_cell(f"\n{body}", self._filename)  # The magic took the first line.
        elif name in ("writefile", "file"):
            *options, target = shlex.split(line)
            with Path(target).open("a" if options else "w", encoding="utf-8") as file:
                file.write(body)

    def run_line_magic(self, name: str, line: str) -> object:
        caller = sys._getframe(1)
        if name in _MAGICS_AROUND_CODE and not line.startswith("-"):
            padded = "\n" * (caller.f_lineno - 1) + line
            try:
                code = compile(padded, self._filename, "eval")
            except SyntaxError:
                code = compile(padded, self._filename, "exec")
            return eval(code, caller.f_globals, caller.f_locals)
        if name == "run":
            sys.argv = [word for word in shlex.split(line) if word != "-i"]
            self.user_ns.update(runpy.run_path(sys.argv[0], self.user_ns, "__main__"))
        elif name == "cd" and os.path.isdir(line):
            os.chdir(line)
            sys.path.insert(0, os.getcwd())
        elif name in ("env", "set_env"):
            variable, _, value = line.replace("=", " ", 1).partition(" ")
            if value:
                os.environ[variable] = value.strip()
        return None

    def system(self, command: str) -> None:
        print(f"tdref skipped a shell command: {command}", file=sys.stderr)

    def getoutput(self, command: str) -> list[str]:
        self.system(command)
        return []


def _as_python(source: str) -> str:
    transformers = require("IPython.core.inputtransformer2", extra="notebook")
    manager = transformers.TransformerManager()
    # IPython also takes `pip install x` for a magic, and drops the empty lines at the top.
    source = re.sub(r"(?m)^(?=(pip|conda) install )", "%", source)
    empty_lines = source[: len(source) - len(source.lstrip("\n"))]
    return empty_lines + manager.transform_cell(source)


def _ignore(*args: object, **kwargs: object) -> None:
    pass
