"""MkDocs loads this file by its path. It adds the Markdown extension and the maths font."""

import sys
from importlib.metadata import distribution
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = str(Path(__file__).resolve().parents[2])


def on_config(config: MkDocsConfig) -> None:
    if ROOT not in sys.path:  # The wheel holds neither the proofs nor the extension.
        sys.path.insert(0, ROOT)
    config.markdown_extensions.append("docs.extension.directives:Directives")


def on_files(files: Files, config: MkDocsConfig) -> None:
    font = distribution("ziamath").locate_file("ziamath/fonts/STIXTwoMath-Regular.ttf")
    files.append(File.generated(config, "assets/STIXTwoMath-Regular.ttf", abs_src_path=str(font)))
