"""Run every recipe, and write the table of docs/survey.md."""

import argparse
import sys

from tests.survey.libraries import LIBRARIES, survey
from tests.survey.table import PAGE, write_table


def results():
    for library in LIBRARIES:
        print(library.name, file=sys.stderr)
        yield library, *survey(library)


argparse.ArgumentParser("python -m tests.survey", description=__doc__).parse_args()
write_table(results())
print(f"Wrote {PAGE}")
