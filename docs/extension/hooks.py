"""MkDocs loads this file by its path. It adds the extension, the font, the links and the search."""

import json
import sys
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.nav import Navigation
from mkdocs.structure.pages import Page

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))  # The wheel holds neither the proofs nor the extension.
references = import_module("docs.extension.references")

_PLAIN_INSTALL = (
    "The examples on this page need only the plain [install](/install.md): `pip install .`"
)
_pages: dict[str, File | None] = {}


def on_config(config: MkDocsConfig) -> None:
    config.markdown_extensions.append("docs.extension.directives:Directives")


def on_files(files: Files, config: MkDocsConfig) -> None:
    font = distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")
    files.append(File.generated(config, "assets/STIXTwoMath-Regular.ttf", abs_src_path=str(font)))
    for name, path in references.pages_by_name().items():
        _pages[name] = files.get_file_from_path(path)


def on_nav(nav: Navigation, files: Files, **_: object) -> None:
    """Put search.js, and the menu's labels that it needs, in front of the theme's search code."""
    (worker,) = (
        file for file in files if file.src_uri.endswith(".js") and "workers/" in file.src_uri
    )
    labels = json.dumps({page.url: page.title for page in nav.pages})
    ranking = (HERE / "search.js").read_text("utf-8")
    worker.content_string = f"const MENU_LABELS = {labels};\n{ranking}{worker.content_string}"


def on_page_markdown(markdown: str, **_: object) -> str:
    """Every page with examples says which install they need."""
    if "```python" in markdown and "pip install" not in markdown:
        return f"{markdown}\n\n{_PLAIN_INSTALL}\n"
    return markdown


def on_page_content(html: str, page: Page, **_: object) -> str:
    def url_of(name: str) -> str | None:
        return (file := _pages.get(name)) and file.url_relative_to(page.file)

    return references.linked(html, url_of)
