"""Virtual environments that hold only what `pip install ".[extras]"` would install.

The packages are links to those of the running environment, so nothing is downloaded.
"""

import re
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def extras_named_by(markdown):
    """The extras in a page's `pip install ".[a,b]"` commands."""
    lists = re.findall(r'pip\s+install\s+"\.\[([\w,]+)\]"', markdown)
    return tuple(sorted({extra for names in lists for extra in names.split(",")}))


def python_with(extras, folder):
    """The interpreter of a new environment in `folder`, with tdref and those extras."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "tdref").symlink_to(ROOT / "tdref")
    for name in _needed_distributions(extras):
        installed = distribution(name)
        for entry in {file.parts[0] for file in installed.files} - {".."}:
            if not (packages / entry).is_symlink():
                (packages / entry).symlink_to(installed.locate_file(entry))
    return folder / "bin" / "python"


def _needed_distributions(extras):
    import tomllib  # Python 3.10 lacks it, and runs only the default tests.

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    waiting = [(line, "") for line in project["dependencies"]]
    waiting += [(line, "") for extra in extras for line in project["optional-dependencies"][extra]]
    seen = set()
    while waiting:
        line, parent_extra = waiting.pop()
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
            continue
        for extra in ("", *requirement.extras):
            if (requirement.name, extra) not in seen:
                seen.add((requirement.name, extra))
                waiting += [(each, extra) for each in distribution(requirement.name).requires or ()]
    return {name for name, _ in seen}
