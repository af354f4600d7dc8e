"""The recipes on the real libraries. A missing library is a failure, never a skip."""

import pytest

from tests.survey.libraries import LIBRARIES, RECIPES, survey
from tests.survey.table import PAGE, table
from tests.survey.verdicts import CONVENTION, DIFFERS, MATCHES

# Every other test of every recipe must match.
DEPARTURES = {
    "test_brax.py": {
        "test_advantages": (CONVENTION, {"truncation-drops-step", "first-hop-missing-lambda"}),
        "test_value_targets": (CONVENTION, {"truncation-drops-step"}),
    },
    "test_mushroom_rl.py": {"test_q_lambda": (CONVENTION, {"watkins-trace-not-cut"})},
    "test_openrlhf.py": {
        "test_group_norm": (DIFFERS, {"rounding-divided-by-eps"}),
        "test_token_rewards": (CONVENTION, {"kl-on-masked-tokens"}),
        "test_returns_with_gaps": (DIFFERS, {"masked-tokens-as-steps"}),
        "test_gae_with_gaps": (DIFFERS, {"masked-tokens-as-steps"}),
    },
    "test_rlax.py": {"test_vtrace": (CONVENTION, {"vtrace-advantage-mixes-lambda"})},
    "test_rsl_rl.py": {"test_gae": (CONVENTION, {"truncation-bootstraps-own-value"})},
    "test_skrl.py": {
        "test_defaults": (CONVENTION, {"truncation-ignored"}),
        "test_time_limit_bootstrap": (DIFFERS, {"terminal-bootstrap"}),
    },
    "test_stable_baselines3.py": {
        "test_ppo_in_subprocesses": (DIFFERS, {"integer-reward-truncation"})
    },
    "test_torchrl.py": {
        "test_vectorised_gae": (DIFFERS, set()),
        "test_multi_step_dqn": (DIFFERS, {"terminal-bootstrap"}),
    },
    "test_tutorial_torch.py": {"test_several_episodes": (DIFFERS, {"episode-boundary-leak"})},
    "test_verl.py": dict.fromkeys(
        ("test_grpo", "test_vectorised_grpo", "test_rloo"),
        (CONVENTION, {"lone-sample-keeps-score"}),
    ),
}


def marked(library):
    mark = pytest.mark.peers if library.in_peers_extra else pytest.mark.survey
    return pytest.param(library, marks=mark, id=library.recipe)


@pytest.mark.parametrize("library", [marked(library) for library in LIBRARIES])
def test_verdicts_are_as_expected_and_as_the_page_shows(library):
    version, verdicts = survey(library)
    departures = {
        row.test: (row.verdict, set(row.names)) for row in verdicts if row.verdict != MATCHES
    }
    assert verdicts
    assert departures == DEPARTURES.get(library.recipe, {})
    assert not any(row.has_unsampled_steps for row in verdicts)
    # A recipe that no longer fits its library would differ too, by crashing.
    crashes = [case for row in verdicts for case in row.smallest_cases if "Error" in case]
    if library.name == "TorchRL":
        (crash,) = crashes
        assert "lam = 0: IndexError" in crash or "gamma = 0," in crash
        assert [len(row.smallest_cases) for row in verdicts if row.test in departures] == [2, 1]
    else:
        assert not crashes

    page = PAGE.read_text(encoding="utf-8")
    for row in table([(library, version, verdicts)]).splitlines()[2:]:
        assert row.rsplit("|", 2)[0] in page, "run python -m tests.survey"


def test_every_recipe_is_surveyed_and_shown():
    files = {path.name for path in RECIPES.glob("test_*.py")}
    assert files == {library.recipe for library in LIBRARIES}
    page = RECIPES.with_suffix(".md").read_text(encoding="utf-8")
    assert all(f'--8<-- "docs/recipes/{name}"' in page for name in files)
