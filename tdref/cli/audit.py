"""`tdref audit`: test the advantages or returns saved from a real run."""

import argparse
import json

from tdref.cli import STATUS
from tdref.oracle.audit.auditor import audit_report
from tdref.oracle.audit.loading import SETTINGS


def renamings(text: str) -> list[tuple[str, str]]:
    """Parses NAME=KEY, or several of those with commas between."""
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(name and key for name, _, key in pairs):
        raise argparse.ArgumentTypeError(f"got {text!r}; expected NAME=KEY, such as rewards=rew")
    return [(name, key) for name, _, key in pairs]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .npz, .pt or .safetensors file")
    parser.add_argument(
        "--time-axis", type=int, metavar="N", help="0 for [time, batch], 1 for [batch, time]"
    )
    parser.add_argument("--gamma", type=float, help="the discount, unless the file has it")
    parser.add_argument("--lam", type=float, help="the λ of GAE, unless the file has it")
    parser.add_argument(
        "--critic-lam", type=float, help="the λ of `returns`, if it differs from --lam"
    )
    parser.add_argument(
        "--second-critic",
        action="store_const",
        const=True,
        help="`next_values` comes from another network than `values`",
    )
    parser.add_argument(
        "--no-time-limits",
        dest="truncated",
        action="store_const",
        const=False,
        help="no episode reaches a time limit, so the file has no `truncated`",
    )
    parser.add_argument(
        "--no-terminations",
        dest="terminated",
        action="store_const",
        const=False,
        help="no episode terminates, so the file has no `terminated`",
    )
    parser.add_argument("--kl-coef", type=float, help="the weight of `kl` in the rewards")
    parser.add_argument(
        "--group-size", type=int, metavar="N", help="the number of responses to one prompt"
    )
    parser.add_argument(
        "--scale",
        action=argparse.BooleanOptionalAction,
        help="whether GRPO divides by the standard deviation",
    )
    parser.add_argument(
        "--variant",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="a fault that the run has on purpose",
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
    option_names = (*SETTINGS, "group_size", "scale", "variant", "terminated", "truncated")
    options = {name: getattr(arguments, name) for name in option_names}
    names = dict(pair for pairs in arguments.names for pair in pairs)
    report = audit_report(arguments.file, names=names, **options)
    if arguments.plot is not None:
        report.plot(arguments.plot)
    print(json.dumps(report.as_json()) if arguments.json else report)
    return STATUS[report.verdict]
