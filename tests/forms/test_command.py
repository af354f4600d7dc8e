"""How `tdref check` finds a function, reads its options and ends."""

import inspect
import json
import sys

import pytest

import tdref
from tdref.cli import build_parser, main
from tdref.cli.check import assignment
from tests.forms import written

LOOP = """
def f(deltas):
    return tdref.gae_from_td_errors(deltas, gamma={}, lam=0.5)
"""


def status(location, *options):
    return main(["check", str(location), "--against", "gae", "--max-steps", "4", *options])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (".99", 0.99),
        ("1.", 1.0),
        ("1e-1", 0.1),
        ("3", 3),
        ("True", True),
        ("false", False),
        ("clearing", "clearing"),
        ('{"GAMMA": 0.9}', {"GAMMA": 0.9}),
    ],
)
def test_a_value_is_read_as_it_is_typed(text, value):
    _, read = assignment(f"name={text}")
    assert read == value
    assert isinstance(read, type(value))


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my_agents" / "ppo"
    folder.mkdir(parents=True)
    (folder.parent / "settings.py").write_text("GAMMA = 0.99")
    (folder / "rates.py").write_text("SCALE = 1")
    imports = "import tdref\nfrom my_agents.settings import GAMMA\nfrom .rates import SCALE"
    (folder / "maths.py").write_text(imports + LOOP.format("GAMMA * SCALE"))
    monkeypatch.chdir(tmp_path)
    yield folder
    for name in [name for name in sys.modules if name.startswith("my_agents")]:
        del sys.modules[name]


@pytest.mark.parametrize("options", [(), ("--with",)])
@pytest.mark.parametrize("place", ["my_agents/ppo/maths.py", "my_agents.ppo.maths"])
def test_a_file_that_imports_its_own_package(project, place, options):
    assert status(f"{place}:f", "--fixed", "gamma=.99", "lam=.5", *options) == 0


def test_a_package_is_found_from_another_folder(project, monkeypatch):
    for folder in (project, project.parent):
        (folder / "__init__.py").touch()
    monkeypatch.chdir(project)
    assert status("maths.py:f", "--fixed", "gamma=.99", "lam=.5") == 0


@pytest.mark.parametrize("place", ["nowhere", "my_agents.nowhere", "nowhere.deeper", "a/b"])
def test_a_module_that_is_not_there(project, place, capsys):
    assert status(f"{place}:f") == 2
    assert place in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("gamma", ['config["GAMMA"]', "config.GAMMA"])
def test_a_closure_is_taken_out_of_its_script(tmp_path, gamma, capsys):
    inner = LOOP.format(gamma).replace("\n", "\n    ")
    (tmp_path / "ppo.py").write_text(f"import tdref\ndef train(config):{inner}\nexit()")
    location, fixed = f"{tmp_path}/ppo.py:train.f", ("--fixed", "gamma=0.9", "lam=0.5")
    assert status(location, "--fixed", "lam=0.5") == 0
    assert "other values of lam;" in " ".join(capsys.readouterr().out.split())
    assert status(location, *fixed, "--with", 'config={"GAMMA": 0.9}') == 0
    assert status(location, *fixed, "--with", 'config={"GAMMA": 0.8}') == 1


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("def f(deltas): return deltas * config.gamma * config.scale", "reads `config.scale`"),
        ("def f(deltas): return deltas * gamma", "command line: gamma=..."),
        ("def f(deltas, gamma=config.gamma): return deltas", "command line: config=..."),
        ("def f(deltas, seen=[]): return deltas * config.gamma", "command line: config=..."),
    ],
    ids=["unknown field", "never set", "needed at once", "state in a default"],
)
def test_a_variable_that_cannot_be_filled_is_asked_for(tmp_path, definition, message, capsys):
    (tmp_path / "ppo.py").write_text(f"def train(config):\n    {definition}")
    assert status(f"{tmp_path}/ppo.py:f", "--fixed", "lam=0") == 2
    error = capsys.readouterr().err
    assert message in error and "--with" in error


@pytest.mark.first_by_default
@pytest.mark.parametrize("gamma", ["self.args.gamma", 'self.args["gamma"]'])
def test_settings_by_dotted_names(tmp_path, gamma, capsys):
    method = LOOP.format(gamma).replace("f(", "f(self, ").replace("\n", "\n    ")
    (tmp_path / "ppo.py").write_text(f"import tdref\nclass Agent:{method}")
    given = f"{tmp_path}/ppo.py::Agent.f", "--fixed", "gamma=0.9", "lam=0.5", "--with"
    assert status(*given, "self.args.gamma=0.9", "self.args.seed=1") == 0
    assert status(*given, "self.args.seed=1") == 2
    assert "--with has no 'gamma', which the function reads" in capsys.readouterr().err


def test_a_name_without_a_value(capsys):
    with pytest.raises(SystemExit):
        status("a.py:f", "--fixed", "gamma")
    assert "expected NAME=VALUE" in capsys.readouterr().err


def test_an_inconclusive_check_exits_with_3(capsys):
    location = f"{written.__file__}:flags_of_the_next_row"
    assert status(location, "--json", "--names", "rewards=bootstrapped_rewards") == 3
    document = json.loads(capsys.readouterr().out)
    assert (document["verdict"], document["reading"]["names"]["dones"]) == (
        "inconclusive",
        "episode_starts",
    )


def test_every_option_of_the_function_has_a_flag():
    arguments = build_parser(["check"]).parse_args(["check", "a.py:f", "--against", "gae"])
    assert inspect.signature(tdref.check).parameters.keys() <= vars(arguments).keys()
