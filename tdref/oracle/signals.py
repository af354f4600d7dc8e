"""How code inside a subject tells the oracle of what no number would show."""

from tdref.oracle.diagnose.hypotheses import Fault, by_name

# No formula has these, so they have no forms.
FAULTS = by_name(
    Fault(
        "autoreset-filler-row",
        "the row that next-step autoreset puts between two episodes is trained on",
        "leave out the step after each episode's end, or use same-step autoreset",
    ),
    Fault(
        "contradictory-samples",
        "one step was produced twice with different results",
        "sample only slots that were written, and store each step once",
    ),
    Fault(
        "replay-crosses-write-head",
        "a sampled window runs past the newest step into older or empty slots",
        "stop the window at the write position, and bootstrap there",
    ),
    Fault(
        "steps-never-sampled",
        "some steps that could be trained on never come back from the pipeline",
        "at an episode's end, store every waiting step with the rewards that remain, and return "
        "every row",
    ),
    Fault(
        "reward-on-masked-token",
        "a reward lies on a token that the mask leaves out, so it reaches no advantage",
        "put a sequence's score on its last kept token",
    ),
    # Only `watch` sees the rest.
    Fault(
        "wrong-successor",
        "the target bootstraps from a state that is not the step's successor",
        "store the observation that the step returned, as a copy, before it replaces the old one",
    ),
    Fault(
        "reward-off-by-one",
        "a step is paid the reward of the step before or after it",
        "store each reward in the row of the observation that its action was chosen in",
    ),
    Fault(
        "targets-misaligned",
        "a state is trained towards the target of another step",
        "store, flatten and shuffle the observations and their targets in the same way",
    ),
    Fault(
        "advantages-misaligned",
        "the actor's weights are unrelated to the advantages of the steps that they weigh",
        "flatten and shuffle the observations and their advantages in the same way",
    ),
    Fault(
        "actions-misaligned",
        "the value or log-probability that is trained is not that of the action played",
        "store the action that was played, and index it as the observations are indexed",
    ),
    Fault(
        "returns-from-normalized-advantages",
        "the critic's target is its value plus an advantage that was rescaled",
        "add the values to the advantages before normalising them",
    ),
    Fault(
        "advantage-not-detached",
        "the actor's loss also trains the critic, through the advantage",
        "detach the advantages before they weigh the log-probabilities",
    ),
    Fault(
        "actor-gradient-reversed",
        "the actor is trained to lower its advantage or its action's value",
        "negate the actor's loss: an optimiser goes downhill",
    ),
)


class FaultSeen(Exception):
    """Raised inside a subject. The oracle reports it under `fault`, a name from the catalogue."""

    def __init__(self, fault: str, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Misuse(ValueError):
    """The subject does not play the case as it is meant to, so its results say nothing."""
