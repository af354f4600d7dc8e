"""Tells the user's own code from that of Python, installed libraries and tdref."""

import os
import sysconfig
from functools import cache
from pathlib import Path

# Environment variables of the child process, which runs in a temporary copy of the project.
ROOT_OF_COPY = "TDREF_WATCH_ROOT"
STARTING_FOLDER = "TDREF_WATCH_FOLDER"

TDREF_FOLDER = os.path.join(Path(__file__).parents[2], "")
_INSTALLATION_FOLDERS = tuple(
    os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "purelib", "platlib")
)


@cache
def is_user_file(filename: str) -> bool:
    if "site-packages" in filename or "dist-packages" in filename:
        return False
    return not filename.startswith((*_INSTALLATION_FOLDERS, TDREF_FOLDER, "<frozen"))


def source_location(filename: str, line_number: int | None) -> str:
    """`file:line` in the watched program, as the user knows that file. Call it in the child."""
    filename = filename.removeprefix(os.path.join(os.environ[STARTING_FOLDER], ""))
    return f"{filename.removeprefix(os.environ[ROOT_OF_COPY])}:{line_number}"
