"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import importlib

SECTIONS = ("estimators", "tabular", "neural", "oracle", "audit")

parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
for section in parser.parse_args().only:
    benchmark = importlib.import_module(f"tests.benchmarks.{section}")
    print(f"## {section}\n\n{benchmark.report()}\n", flush=True)
