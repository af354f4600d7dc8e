"""Finds and runs the code blocks of a Markdown page.

The tests also run this file as a script, with the paths of pages as its arguments. So it imports
only the standard library.
"""

import inspect
import io
import os
import re
import sys
import tempfile
import textwrap
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

FENCE = (
    r"^(?P<indent>[ ]*)(?P<ticks>`{3,})(?P<info>[^\n`]*)\n"
    r"(?P<code>.*?)^(?P=indent)(?P=ticks)[ ]*$"
)


class Block(NamedTuple):
    language: str
    code: str
    line: int  # Of the opening fence.
    shown_output: str | None  # The `text` block that follows directly, if one does.


def blocks(markdown: str) -> list[Block]:
    found: list[Block] = []
    end = 0
    for match in re.finditer(FENCE, markdown, re.M | re.S):
        language, code = "".join(match["info"].split()[:1]), textwrap.dedent(match["code"])
        if found and language == "text" and not markdown[end : match.start()].strip():
            found[-1] = found[-1]._replace(shown_output=code)
        found.append(Block(language, code, markdown.count("\n", 0, match.start()) + 1, None))
        end = match.end()
    return found


def python_blocks(markdown: str) -> list[Block]:
    return [block for block in blocks(markdown) if block.language == "python"]


def run(code: str, namespace: dict[str, Any]) -> str:
    """What `code` prints. The blocks that share a namespace share a temporary working folder."""
    if "__folder__" not in namespace:
        namespace |= {"__name__": "__main__", "__folder__": tempfile.TemporaryDirectory()}
    folder = Path(namespace["__folder__"].name)
    # In a file, so that tracebacks and `inspect` find the source.
    file = folder / f"block_{len(list(folder.glob('block_*.py')))}.py"
    file.write_text(code, "utf-8")
    before = Path.cwd()
    os.chdir(folder)
    try:
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, file, "exec"), namespace)
    finally:
        os.chdir(before)
    return printed.getvalue()


def run_page(markdown: str) -> int:
    """Run a page's Python blocks in one namespace, and return how many there are.

    A block must print the output that the page shows. A test that a block defines is called too.
    """
    namespace: dict[str, Any] = {}
    found = python_blocks(markdown)
    for block in found:
        printed = run(block.code, namespace)
        if block.shown_output is not None and _lines(printed) != _lines(block.shown_output):
            raise AssertionError(f"the block at line {block.line} prints:\n{printed}")
        for name in re.findall(r"^def (test_\w+)", block.code, re.M):
            if not inspect.signature(namespace[name]).parameters:
                run(f"{name}()", namespace)
    return len(found)


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def main(paths: list[str]) -> int:
    """Run every page, even after one has failed. Print the path of each page that works."""
    status = 0
    for path in paths:
        try:
            run_page(Path(path).read_text("utf-8"))
        except Exception:
            print(f"An example in {path} fails:\n{traceback.format_exc()}", file=sys.stderr)
            status = 1
        else:
            print(path)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
