"""Makes the operating system refuse every write outside one folder.

Linux does this with Landlock, which a process applies to itself. macOS does it with the program
`sandbox-exec`, which starts the process. Either restriction also holds for C libraries and for
every program that the process starts. Devices and shared memory, which are under /dev, stay
writable, because GPUs and worker processes need them.
"""

import ctypes
import os
import sys
from collections.abc import Iterable
from pathlib import Path

_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
# The folder is passed as a parameter, so that no character of its name is read as a rule.
_MACOS_PROFILE = """
(version 1)
(allow default)
(deny file-write*)
(allow file-write* (subpath (param "FOLDER")) (subpath "/dev"))
"""
# Landlock can refuse to truncate a file from its version 3, which came with Linux 6.2.
_COMPLETE_LANDLOCK_VERSION = 3
_SHARED_MEMORY = Path("/dev/shm")


def why_unavailable(project_folders: Iterable[Path]) -> str | None:
    """Why this system cannot protect the user's files, or None if it can."""
    if any(folder.is_relative_to(_SHARED_MEMORY) for folder in project_folders):
        return f"the project is in {_SHARED_MEMORY}, which must stay writable for shared memory"
    if sys.platform == "darwin":
        return None if os.path.exists(_SANDBOX_EXEC) else f"{_SANDBOX_EXEC} is missing"
    if sys.platform != "linux":
        return "only Linux and macOS offer a way to do so"
    if _landlock_version() < _COMPLETE_LANDLOCK_VERSION:
        return "that needs Linux 6.2 or later, with Landlock enabled"
    return None


def has_incomplete_landlock() -> bool:
    """Whether the kernel can refuse most writes, but not the truncation of a file."""
    return sys.platform == "linux" and 0 < _landlock_version() < _COMPLETE_LANDLOCK_VERSION


def command_prefix(writable_folder: Path) -> list[str]:
    """The words that must come before a command to confine it. Only macOS needs any."""
    if sys.platform != "darwin":
        return []
    return [_SANDBOX_EXEC, "-D", f"FOLDER={writable_folder}", "-p", _MACOS_PROFILE]


def confine_this_process(writable_folder: Path) -> None:
    """On Linux, give up the right to write anywhere else. Call it before any thread starts."""
    if sys.platform != "linux":
        return
    from landlock import FSAccess, Ruleset

    not_writes = FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE | FSAccess.IOCTL_DEV
    writes = FSAccess.all() & ~not_writes
    ruleset = Ruleset(restrict_rules=writes)
    ruleset.allow(writable_folder)
    if _SHARED_MEMORY.is_dir():
        ruleset.allow(_SHARED_MEMORY)
    # CUDA names its threads by writing to files under /proc.
    ruleset.allow("/dev", "/proc", rules=writes & (FSAccess.WRITE_FILE | FSAccess.TRUNCATE))
    ruleset.apply()


def _landlock_version() -> int:
    """The version of Landlock that the kernel offers, or 0 if it offers none."""
    import landlock

    ctypes.set_errno(0)  # The library would take an earlier call's error number for its own.
    try:
        return landlock.landlock_abi_version()
    except (OSError, ValueError):  # It raises ValueError if it cannot parse the kernel's version.
        return 0
