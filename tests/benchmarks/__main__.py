"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from llvmlite import binding

from tests.survey.environment import ROOT, separate_python

PAGE = ROOT / "docs" / "performance.md"
CORES = 2
# Each section runs `report()` of its module, in a process of its own.
SECTIONS = {
    "estimators": "estimators",
    "estimators-avx2": "estimators",
    "jax": "jax_update",
    "neural": "neural",
    "start": "oracle",
    "audit": "audit",
    "tabular": "tabular",
}


def without_avx512():
    """The variables that make Numba, XLA, torch and NumPy treat this processor as a Zen 3."""
    features = binding.get_host_cpu_features()
    for name in features:
        if name.startswith(("avx512", "avx10", "evex512", "avxvnni", "gfni")):
            features[name] = False
    return {
        "NUMBA_CPU_NAME": "znver3",
        "NUMBA_CPU_FEATURES": features.flatten(),
        "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    }


def report(section):
    module = SECTIONS[section]
    command = [sys.executable, "-c", f"from tests.benchmarks.{module} import *; print(report())"]
    if section == "tabular":  # MushroomRL's pins clash with the other peers', so it lives apart.
        command = [separate_python(), "-P", Path(__file__).with_name(f"{module}.py")]
    variables = {"PYTHONPATH": str(ROOT)}
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"), str(CORES))
    if section.endswith("avx2"):
        variables |= without_avx512()
    return subprocess.check_output(
        command,
        env=os.environ | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES]),
        text=True,
    ).strip()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--write", action="store_true", help="also put each table in the docs")
    options = parser.parse_args()
    for section in options.only:
        block = f"<!-- {section} -->\n{report(section)}\n<!-- end -->"
        print(block, end="\n\n", flush=True)
        if options.write:
            page = PAGE.read_text("utf-8")
            before, after = re.split(f"(?s)<!-- {section} -->.*?<!-- end -->", page)
            PAGE.write_text(before + block + after, "utf-8")


if __name__ == "__main__":
    main()
