"""`python -m proofs`: run every proof and print its verdict."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

from proofs import THEOREMS, Theorem, Unproved, equations_of, latex


def outcome(theorem: Theorem) -> dict[str, Any]:
    result: dict[str, Any] = {"id": theorem.id, "title": theorem.title}
    try:
        result["verdict"] = theorem.verdict
    except Exception as error:  # A step that crashes on symbols has failed its proof too.
        cause = str(error) if isinstance(error, Unproved) else repr(error)
        return result | {"verdict": "failed", "error": cause}
    return result | {
        "statement": [latex(equation) for equation in theorem.statement],
        "conditions": [condition.words for condition in theorem.conditions],
        "condition_formulas": [latex(condition.assumption) for condition in theorem.conditions],
        "definitions": [
            latex(equation) for each in theorem.definitions for equation in equations_of(each)
        ],
        "ranges": theorem.ranges,
        "corrected_by": theorem.corrected_by and theorem.corrected_by.id,
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m proofs", description="Run tdref's proofs.")
    parser.add_argument("ids", nargs="*", metavar="ID", help="such as A4 or S6; all by default")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args(arguments)
    known = {theorem.id: theorem for theorem in THEOREMS}
    if unknown := [id for id in options.ids if id not in known]:
        parser.error(f"no theorem is called {unknown[0]!r}; choose from {', '.join(known)}")

    outcomes = []
    for id in options.ids or known:
        outcomes.append(result := outcome(known[id]))
        if not options.json:
            error = f"\n     {result['error']}" if "error" in result else ""
            print(f"{id:<4} {result['verdict']:<8} {result['title']}{error}", flush=True)
    counts = Counter(result["verdict"] for result in outcomes)
    if options.json:
        print(json.dumps({"passed": not counts["failed"], "theorems": outcomes}))
    else:
        print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())
