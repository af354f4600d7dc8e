"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say which extra of tdref installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise ModuleNotFoundError(
            f"this feature needs {error.name}, which tdref's '{extra}' extra installs: "
            f'run pip install ".[{extra}]" in a checkout of tdref, or pip install {error.name}',
            name=error.name,
        ) from None
