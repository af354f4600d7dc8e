"""`tdref audit`: test the advantages or returns saved from a real run."""

import argparse
import json

from tdref.cli import STATUS
from tdref.oracle.audit.auditor import examine
from tdref.oracle.audit.loading import SETTINGS


def renamings(text: str) -> list[tuple[str, str]]:
    """NAME=KEY, or several of those with commas between."""
    pairs = [pair.split("=", 1) for pair in text.split(",")]
    return [(name, key) for name, key in pairs]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .npz, .pt or .safetensors file")
    parser.add_argument(
        "--time-axis", type=int, metavar="N", help="0 for [time, batch], 1 for [batch, time]"
    )
    parser.add_argument("--gamma", type=float, help="the discount, unless the file has it")
    parser.add_argument("--lam", type=float, help="the λ of GAE, unless the file has it")
    parser.add_argument("--critic-lam", type=float, help="the λ of `returns`, if it is another")
    parser.add_argument("--kl-coef", type=float, help="the weight of `kl` in the rewards")
    parser.add_argument("--group-size", type=int, metavar="N", help="the responses to one prompt")
    parser.add_argument(
        "--scale", action=argparse.BooleanOptionalAction, help="GRPO divides by the deviation"
    )
    parser.add_argument(
        "--variant", nargs="+", action="extend", metavar="NAME", help="a convention that it follows"
    )
    parser.add_argument(
        "--names",
        type=renamings,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=KEY",
        help="the file's key for one of tdref's names, such as rewards=rew",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw where the error lies")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    options = {k: getattr(arguments, k) for k in (*SETTINGS, "group_size", "scale", "variant")}
    names = dict(pair for pairs in arguments.names for pair in pairs)
    report = examine(arguments.file, names=names, **options)
    if arguments.plot is not None:
        report.plot(arguments.plot)
    print(json.dumps(report.as_json()) if arguments.json else report)
    return STATUS[report.verdict]
