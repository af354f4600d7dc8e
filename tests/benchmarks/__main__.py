"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import importlib
import os
import subprocess
from pathlib import Path

from tests.survey.environment import ROOT, separate_python

SECTIONS = ("estimators", "tabular", "neural", "oracle", "audit")


def report(section):
    if section != "tabular":
        return importlib.import_module(f"tests.benchmarks.{section}").report()
    # MushroomRL's pins clash with the other peers', so it lives in the survey's environment.
    command = [separate_python(), "-P", Path(__file__).with_name("tabular.py")]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True)


parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
for section in parser.parse_args().only:
    print(f"## {section}\n\n{report(section).strip()}\n", flush=True)
