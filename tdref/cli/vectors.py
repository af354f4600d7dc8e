"""`tdref vectors`: write test vectors for implementations in other languages."""

import argparse
import json

from tdref.cli import RIGHT
from tdref.cli.check import add_reference_arguments
from tdref.files import replacing
from tdref.oracle.check.vectors import vectors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reference_arguments(parser)
    parser.add_argument("--output", "-o", metavar="FILE", help="write here, not to standard output")
    parser.add_argument("--json", action="store_true", help="no effect: the output is always JSON")


def run(arguments: argparse.Namespace) -> int:
    document = vectors(arguments.against, fixed=dict(arguments.fixed), seed=arguments.seed)
    text = json.dumps(document, allow_nan=False)
    if arguments.output is None:
        print(text)
    else:
        with replacing(arguments.output) as draft:
            draft.write_text(text + "\n", encoding="utf-8")
    return RIGHT
