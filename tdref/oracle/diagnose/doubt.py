"""The reason for an inconclusive verdict.

It has a module of its own so that the process of a watched script can send one without importing
the references, which takes half a second.
"""

from typing import NamedTuple


class Doubt(NamedTuple):
    """A reason why the verdict is inconclusive, and the change that would remove it."""

    reason: str
    remedy: str  # Code or a command, ready to paste.
