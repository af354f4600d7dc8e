"""The API pages, drawn from signatures and docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from docs.extension.arguments import meaning, shape
from docs.extension.page import Page, fenced, plain, warn
from proofs import THEOREMS
from tdref.oracle.references import REFERENCES

_ENTRIES = ("Args:", "Attributes:", "Raises:")


def entries(page: Page, *names: str, returns: str = "", formula: str = "") -> Iterator[str]:
    """One entry for each dotted name. A module gives its docstring.

    `returns` and `formula` describe the result of a function whose docstring does not.
    """
    for name in names:
        if inspect.ismodule(subject := resolve_name(name)):
            yield page.html(f'<div id="{name}"></div>')
            yield from _docstring(page, subject.__doc__)
        else:
            label = name.rpartition(".")[2]
            # Users get these classes inside reports, and never import them from their modules.
            heading = label if name.startswith("tdref.oracle.") else name.replace(".", ".<wbr>")
            yield f"## {heading} {{#{name} data-toc-label={label}}}"
            yield fenced(_declaration(subject), "{ .py .no-copy }")
            if formula:
                yield f"**Formula:** {page.html(_prose(formula))}"
            is_class = inspect.isclass(subject)
            yield from _class(page, subject) if is_class else _function(page, subject, returns)


def _function(page: Page, function: Any, returns: str) -> Iterator[str]:
    prose, sections = [], {}
    for paragraph in inspect.cleandoc(function.__doc__).split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if heading in ("Args:", "Returns:", "Raises:"):
            sections[heading] = body
        else:
            prose.append(paragraph)
    yield from _docstring(page, "\n\n".join(prose))

    described = {name.lstrip("*"): text for name, text in _pairs(sections.get("Args:", ""))}
    rows = [
        (name, shape(function, name), described.get(name) or meaning(function, name))
        for name in inspect.signature(function).parameters
    ]
    yield page.html(_listed(rows))
    if not (returns := returns or sections.get("Returns:", "")):
        warn(f"nothing says what {function.__name__} returns")
    yield f"**Returns:** {page.html(_prose(returns))}"
    if "Raises:" in sections:
        yield from _docstring(page, f"\nRaises:\n{sections['Raises:']}")

    reference = REFERENCES.get(function.__name__)
    links = {
        "Theorems": [t.id for t in THEOREMS if function in t.about and not t.corrected_by],
        "Faults": [f"`{name}`" for name in reference.faults]
        if reference and reference.function is function
        else [],
    }
    facts = [f"{kind}: {', '.join(names)}." for kind, names in links.items() if names]
    yield from page.within('<div class="ties" data-search-exclude>', facts)


def _class(page: Page, subject: Any) -> Iterator[str]:
    yield from _docstring(page, subject.__doc__)
    for name, member in vars(subject).items():
        is_property = isinstance(member, property | cached_property)
        if name[0] != "_" and (is_property or (inspect.isfunction(member) and member.__doc__)):
            call = (
                "" if is_property else f"({', '.join([*inspect.signature(member).parameters][1:])})"
            )
            yield from page.within(
                '<div class="member">', [f"`.{name}{call}`"], _docstring(page, member.__doc__)
            )


def _declaration(subject: Any) -> str:
    """A function's signature as its source has it, or a class's fields and constructor."""
    if inspect.isclass(subject) and issubclass(subject, BaseException):
        base = next(each for each in subject.__mro__[1:] if each.__module__ == "builtins")
        return f"class {subject.__name__}({base.__name__})"
    # `inspect` cannot find a class that names `tdref` as its module, but it finds the methods.
    is_renamed = inspect.isclass(subject) and subject.__module__ == "tdref"
    source = textwrap.dedent(inspect.getsource(subject.__init__ if is_renamed else subject))
    node = ast.parse(source).body[0]
    if isinstance(node, ast.FunctionDef):
        if is_renamed:
            return _constructor(node, subject)
        return _signature(node, node.name, subject)
    assert isinstance(node, ast.ClassDef)
    lines = [f"class {node.name}"]
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return _constructor(member, subject)
        if isinstance(member, ast.AnnAssign) and not ast.unparse(member).startswith("_"):
            field = re.sub(r" = field\(.*", "", ast.unparse(member))
            above, own = source.splitlines()[member.lineno - 2 : member.lineno]
            if above.lstrip().startswith("#"):
                lines.append(above)
            lines.append(f"    {field}{''.join(own.partition('  # ')[1:])}")
    return "\n".join(lines)


def _constructor(init: ast.FunctionDef, subject: type) -> str:
    del (init.args.posonlyargs or init.args.args)[0]  # That is `self`.
    return _signature(init, f"class {subject.__name__}", subject)


def _signature(node: ast.FunctionDef, name: str, subject: Callable[..., Any]) -> str:
    """Without annotations that say nothing, and with the values of named defaults."""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg) and argument.annotation:
            hint = ast.unparse(argument.annotation).removesuffix(" | None")
            if hint in ("Any", "Array") or re.search(r"\b_", hint):
                argument.annotation = None  # The list below the signature gives each array's shape.
    module_variables = vars(inspect.getmodule(subject))
    for defaults in (node.args.defaults, node.args.kw_defaults):
        for place, default in enumerate(defaults):
            if isinstance(default, ast.Name) and default.id.isupper():
                defaults[place] = ast.Constant(module_variables[default.id])
    text = re.sub(r"(?<=[\w\]])=", " = ", ast.unparse(node.args))
    return f"{name}({text})".replace("'", '"')


def _docstring(page: Page, docstring: str | None) -> Iterator[str]:
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        heading, _, body = paragraph.partition("\n")
        if heading in _ENTRIES:
            yield f"**{heading}**".replace("Args", "Arguments")
            yield page.html(_listed((name, "", text) for name, text in _pairs(body)))
        elif heading == "Returns:":
            yield f"**Returns:** {page.html(_prose(body))}"
        elif paragraph.startswith("    "):
            yield fenced(textwrap.dedent(paragraph), "py")
        else:
            yield page.html(_prose(paragraph))


def _pairs(section: str) -> list[tuple[str, str]]:
    return re.findall(r"^(\S[^:]*): (.*(?:\n .*)*)", textwrap.dedent(section), re.M)


def _listed(rows: Iterable[tuple[str, str, str]]) -> str:
    items = "".join(
        f'<dt><code>{name}</code> <span class="shape">{axes}</span></dt><dd>{_prose(text)}</dd>'
        for name, axes, text in rows
    )
    return items and f'<dl class="arguments">{items}</dl>'


def _prose(text: str) -> str:
    """A quoted word is set as code. Outside code, s_t and s_{t+1} get subscripts."""
    text = re.sub(r'(`[^`]*`)|("\w+")', lambda m: m[1] or f"`{m[2]}`", text)
    index = r"(<code>.*?</code>)|\b(\w)_(?:\{([^}]*)\}|(\w)\b)"
    return re.sub(
        index, lambda m: m[1] or f"{m[2]}<sub>{m[3] or m[4]}</sub>", plain(" ".join(text.split()))
    )
