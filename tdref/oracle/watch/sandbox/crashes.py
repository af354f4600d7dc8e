"""Describes an exception of the watched program as plain data, for the parent process.

If the exception is about a file, the parent needs the file's path: to copy that file and try again,
or to name it in the report. Python's own errors carry the path. Libraries that are written in C
often give only a message, so the path is then looked for in the message, and in the arguments of
the calls that led to the error.
"""

import dis
import os
import re
import traceback
from collections.abc import Iterator
from types import FrameType

from tdref.oracle.watch.sandbox.messages import Crash
from tdref.oracle.watch.user_code import TDREF_FOLDER, is_user_file, source_location

_LONGEST_MESSAGE = 500
_LONGEST_PATH = 4096
# How Python, torch, SQLite, safetensors and HDF5 word a refused write. Landlock refuses a move out
# of a protected folder as a "cross-device link".
_REFUSAL = re.compile(
    "permission denied|operation not permitted|read-?only (file|database)|cross-device link"
    "|cannot be opened|unable to open database",
    re.IGNORECASE,
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.])/[^\s'\",:]+")


def describe_crash(error: BaseException) -> Crash:
    summary = traceback.TracebackException(type(error), error, None)
    vars(summary)["__notes__"] = None  # JAX adds a note about its traceback to every error.
    message = list(summary.format_exception_only())[-1].strip()
    errors = list(_with_causes(error))
    is_refusal = any(_REFUSAL.search(str(each)) for each in errors)
    is_file_error = is_refusal or isinstance(error, OSError | ImportError)
    names = [name for each in errors for name in _possible_paths(each)] if is_file_error else []
    return Crash(
        kind=type(error).__name__,
        message=message[:_LONGEST_MESSAGE],
        location=_location(error),
        is_refusal=is_refusal,
        paths=tuple(dict.fromkeys(os.path.abspath(name) for name in names)),
    )


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _location(error: BaseException) -> str:
    """The last line of the traceback in the user's code, or else in a library's."""
    frames = traceback.extract_tb(error.__traceback__)
    outside_tdref = [frame for frame in frames if not frame.filename.startswith(TDREF_FOLDER)]
    in_user_code = [frame for frame in outside_tdref if is_user_file(frame.filename)]
    if not outside_tdref:
        return ""
    last = (in_user_code or outside_tdref)[-1]
    return source_location(last.filename, last.lineno)


def _possible_paths(error: BaseException) -> Iterator[str]:
    for value in _values_that_may_be_paths(error):
        name = os.fspath(value) if isinstance(value, os.PathLike) else value
        if isinstance(name, str) and 0 < len(name) < _LONGEST_PATH and name.isprintable():
            yield name


def _values_that_may_be_paths(error: BaseException) -> Iterator[object]:
    if isinstance(error, OSError) and error.filename is not None:
        yield from (error.filename, error.filename2)
        return
    if isinstance(error, ModuleNotFoundError) and error.name:
        yield error.name.replace(".", os.sep)
        return
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_code.co_filename.startswith(TDREF_FOLDER):
            continue
        yield from _values_on_line(frame, line_number)
        if is_user_file(frame.f_code.co_filename):
            if "database" in str(error):  # SQLite fails long after the line that names the file.
                yield from (*frame.f_code.co_consts, *frame.f_locals.values())
            break
    yield from _ABSOLUTE_PATH.findall(str(error))


def _values_on_line(frame: FrameType, line_number: int) -> Iterator[object]:
    """The constants and the variables that one line of a running function uses."""
    variables = {**frame.f_globals, **frame.f_locals}
    offsets = [
        range(start, end) for start, end, line in frame.f_code.co_lines() if line == line_number
    ]
    for instruction in dis.get_instructions(frame.f_code):
        if not any(instruction.offset in each for each in offsets):
            continue
        if instruction.opname == "LOAD_CONST":
            yield instruction.argval
        elif instruction.opname.startswith("LOAD_") and isinstance(instruction.argval, str):
            yield variables.get(instruction.argval)
