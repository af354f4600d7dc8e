"""Keeps formulas readable on a console that cannot encode them, such as cp1252 on Windows.

There, "γ·V′₀ − γλ²" is written as "gamma*V'_0 - gamma*lambda^2". Text that the console can encode
is never changed.
"""

import codecs
import io
import re
import sys
import unicodedata
from typing import TextIO

_SYMBOLS = {
    "−": "-", "–": "-", "—": "-", "·": "*", "×": "x", "′": "'", "…": "...", "±": "+/-", "≤": "<=",
    "≥": ">=", "≠": "!=", "≈": "~", "→": "->", "←": "<-", "∞": "inf", "∂": "d", "∇": "grad ",
    "√": "sqrt ", "Σ": "sum", "Π": "product", "½": "1/2", "⅛": "1/8", "°": "^o",
    "\N{COMBINING MACRON}": "_bar", "\N{COMBINING CIRCUMFLEX ACCENT}": "_hat",
}  # fmt: skip
_GREEK = "[α-ω]"
# The place between a Greek letter and a neighbour that it is multiplied by.
_UNWRITTEN_PRODUCT = re.compile(rf"(?<={_GREEK})(?=[A-Za-z])|(?<=[^\W_])(?={_GREEK})")
_SCRIPT_MARKS = {"<sub>": "_", "<super>": "^"}  # By the tag of a character's decomposition.
_ERROR_HANDLER = "tdref-ascii"


def as_ascii(text: str) -> str:
    """The text with its mathematics spelled in ASCII. Other characters, such as é, are kept."""
    parts, previous_mark = [], ""
    for character in _UNWRITTEN_PRODUCT.sub("*", text):
        mark = _SCRIPT_MARKS.get(unicodedata.decomposition(character).partition(" ")[0], "")
        if mark:
            character = unicodedata.normalize("NFKD", character)
            if mark != previous_mark:  # "₁₂" is "_12".
                parts.append(mark)
        parts.append(_spelled(character))
        previous_mark = mark
    return "".join(parts)


def printable(text: str, stream: TextIO | None = None) -> str:
    """The text in a form that `stream` can encode. The default is standard output."""
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        return as_ascii(text).encode(encoding, "backslashreplace").decode(encoding)
    return text


def spell_out_on(stream: TextIO) -> None:
    """Makes a stream spell in ASCII what it cannot encode, instead of raising an error.

    This changes the stream for the whole process, so only the command line calls it.
    """
    if isinstance(stream, io.TextIOWrapper):
        codecs.register_error(_ERROR_HANDLER, _replace_unencodable)
        stream.reconfigure(errors=_ERROR_HANDLER)


def _spelled(character: str) -> str:
    if re.fullmatch(_GREEK, character):
        name = unicodedata.name(character).split()[-1].lower()
        return name.replace("lamda", "lambda")  # Unicode spells it without the b.
    return _SYMBOLS.get(character, character)


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    spelled = as_ascii(error.object[error.start : error.end])
    return spelled.encode("ascii", "backslashreplace").decode("ascii"), error.end
