"""The kinds of program that can be watched: a script, a notebook, and a Python function.

The parent process calls `prepare` to turn a program into bytes, in which paths lead into the
temporary copy of the project. The child process unpickles those bytes to get a function of no
arguments, and calls it.
"""

import io
import logging
import marshal
import os
import pickle
import runpy
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path

import cloudpickle

from tdref.oracle.watch.recorders.user_classes import announce_class
from tdref.oracle.watch.sandbox.notebook_runner import run_notebook
from tdref.oracle.watch.sandbox.project_copy import ProjectCopy
from tdref.oracle.watch.user_code import is_user_file


@dataclass(frozen=True)
class ScriptProgram:
    """A Python file, or with `is_module` the name of a module, and its command-line arguments."""

    name: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False

    def project_folders(self) -> list[Path]:
        if self.is_module:
            return [Path.cwd()]
        return list(dict.fromkeys([Path(self.name).resolve().parent, Path.cwd()]))

    def prepare(self, copy: ProjectCopy) -> bytes:
        arguments = [_translate_argument(argument, copy) for argument in self.arguments]
        if self.is_module:
            return pickle.dumps(partial(_run_module, self.name, arguments))
        path = copy.path_in_copy(Path(self.name).resolve())
        return pickle.dumps(partial(_run_file, str(path), arguments))


def _translate_argument(argument: str, copy: ProjectCopy) -> str:
    """Both `/project/runs` and `--out=/project/runs` must lead into the copy."""
    option, equals_sign, value = argument.rpartition("=")
    return copy.translate(option) + equals_sign + copy.translate(value)


def _run_module(name: str, arguments: list[str]) -> None:
    sys.argv = [name, *arguments]
    sys.path.insert(0, os.getcwd())
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def _run_file(path: str, arguments: list[str]) -> None:
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(path))
    runpy.run_path(path, run_name="__main__")


@dataclass(frozen=True)
class NotebookProgram:
    name: str
    cells: tuple[str, ...]  # The source of each code cell.
    interrupted_cells: tuple[int, ...] = ()  # Counted from 1.

    def project_folders(self) -> list[Path]:
        return ScriptProgram(self.name).project_folders()

    def prepare(self, copy: ProjectCopy) -> bytes:
        path = copy.path_in_copy(Path(self.name).resolve())
        return pickle.dumps(partial(run_notebook, str(path), self.cells, self.interrupted_cells))


@dataclass(frozen=True)
class FunctionProgram:
    """A function of no arguments, which cloudpickle sends to the child process."""

    function: Callable[[], object]

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "the function" if name == "<lambda>" else name

    def project_folders(self) -> list[Path]:
        return [Path.cwd()]

    def prepare(self, copy: ProjectCopy) -> bytes:
        buffer = io.BytesIO()
        pickler = _FunctionPickler(buffer, copy)
        try:
            with _unimportable_modules_sent_whole():
                # The second dump shares the first one's objects, and lists what it met.
                pickler.dump((self.function, _registered_environments()))
                pickler.dump(list(pickler.definitions))
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise TypeError(
                f"tdref.watch runs {self.name} in another process, and cannot send an object that "
                f"it uses ({error}). Create that object inside the function."
            ) from error
        return pickle.dumps(partial(_run_function, buffer.getvalue(), sys.argv))


class _FunctionPickler(cloudpickle.Pickler):
    """Also redirects the function's paths to the copy, and its open files to nowhere."""

    def __init__(self, file: io.BytesIO, copy: ProjectCopy) -> None:
        super().__init__(file)
        self._copy = copy
        self.definitions: list[type | types.FunctionType] = []  # Classes and functions met.

    def persistent_id(self, value: object) -> bytes | None:
        """A path into the project is stored as the pickle of the same path in the copy."""
        if type(value) is not str and not isinstance(value, Path):
            return None
        translated = self._copy.translate(str(value))
        return None if translated == str(value) else pickle.dumps(type(value)(translated))

    def reducer_override(self, value: object) -> object:
        if isinstance(value, types.CodeType):  # cloudpickle would drop the name of its file.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, logging.Handler):
            return logging.NullHandler, ()
        if isinstance(value, io.TextIOWrapper | io.BufferedWriter) and _is_output_file(value):
            return open, (os.devnull, "w" if isinstance(value, io.TextIOWrapper) else "wb")
        if isinstance(value, type | types.FunctionType):
            self.definitions.append(value)
        return super().reducer_override(value)


class _FunctionUnpickler(pickle.Unpickler):
    def persistent_load(self, pickled_path: bytes) -> object:
        return pickle.loads(pickled_path)


def _is_output_file(file: io.IOBase) -> bool:
    return file is not sys.stdout and file is not sys.stderr and (file.closed or file.writable())


def _registered_environments() -> dict[str, object]:
    """What `gymnasium.make` knows here, since a notebook may have registered its own."""
    return dict(getattr(sys.modules.get("gymnasium"), "registry", {}))


@contextmanager
def _unimportable_modules_sent_whole() -> Iterator[None]:
    """cloudpickle sends only a module's name, but pytest loads files that no name can import."""
    already_whole = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name not in already_whole and _is_unimportable(name, module)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_unimportable(name: str, module: object) -> bool:
    if type(module) is not types.ModuleType or vars(module).get("__name__") != name:
        return False
    file = vars(module).get("__file__")
    if not isinstance(file, str) or not is_user_file(file) or "__path__" in vars(module):
        return False
    search_path: list[str] = sys.path
    spec = None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, search_path)
        if spec is None:
            return True
        search_path = list(spec.submodule_search_locations or ())
    return spec is None or spec.origin != file


def _run_function(pickled: bytes, argv: list[str]) -> None:
    sys.argv = argv
    unpickler = _FunctionUnpickler(io.BytesIO(pickled))
    function, environments = unpickler.load()
    for definition in unpickler.load():
        _publish(definition)
        if isinstance(definition, type) and _is_sent_whole(definition):
            announce_class(definition)
    _register_environments(environments)
    function()


def _publish(definition: type | types.FunctionType) -> None:
    """Put a class or function that was sent whole into its module, where `pickle` looks for it."""
    module_name = definition.__module__
    if module_name and definition.__qualname__.isidentifier():
        module = sys.modules.setdefault(module_name, types.ModuleType(module_name))
        vars(module).setdefault(definition.__qualname__, definition)


def _is_sent_whole(cls: type) -> bool:
    """Whether unpickling built it. Any other class came from a `class` statement."""
    return not getattr(sys.modules.get(cls.__module__), "__spec__", None)


def _register_environments(environments: Mapping[str, object]) -> None:
    if environments:
        vars(sys.modules["gymnasium"])["registry"].update(environments)
