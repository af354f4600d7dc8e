import json
import tempfile

import pytest

from tdref.cli import main
from tests.watch.projects import disk_state, write_project
from tests.watch.running import forked_children


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder. Beside it are the home folder, the temporary one, and `outside`."""
    for name in ("project", "home", "temporary", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside" / "model.pt").write_text("mine")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with forked_children():  # The fork server must not keep its socket in a test's folder.
        monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
        yield tmp_path / "project"


@pytest.fixture
def watch_script(project, capsys):
    """Runs `tdref watch` on a script with this main block, and asserts that no file changes."""

    def watch(main_block, *options, arguments=()):
        write_project(project, main_block)
        before = disk_state(project.parent)
        main(["watch", "--json", *options, "train.py", *arguments])
        assert disk_state(project.parent) == before
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"output": printed.err}

    return watch
