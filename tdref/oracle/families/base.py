"""`Reference`: all that tdref must know to compare user code with one of its own functions.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

Each *family* of related references, such as the n-step targets or the losses, is a subclass of
`Reference`. It must provide `evaluate`, which computes the result of a `Plan`: a case's inputs as
some code reads them, and that code's own versions of small functions (*stages*) of the computation.
The other methods have defaults that suit a function with one output for each time step.

A case's `rows` are its [time, batch] arrays, and its `form` is the layout, library and dtype that
the user's function gets. A `Scope` holds the user's options, such as `fixed`, which keeps a
parameter at one value in every case.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.arguments import ARGUMENTS, OBJECT, OPTIONS
from tdref.arrays import Array
from tdref.horizon import effective_horizon
from tdref.oracle.case import SUCCESSORS, Case, Input
from tdref.oracle.diagnose.hypotheses import UNSCALED, Fault, Hypothesis, Scale
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import LAYOUTS, Form, read_output
from tdref.oracle.plan import Change, Plan

Outputs = dict[str, NDArray]  # By the output's name.

# The arrays that `fixed` can pin, and the key that pins each.
_FIXED_KEY_OF_ARRAY = {"steps": "steps", "atoms": "atoms", "groups": "group_size"}
# A report's table shows these inputs first, in the order in which they occur in a time step.
_REPORT_ORDER = ("states", "q_values", "actions", "rewards", "values", "action_values")


@dataclass(frozen=True)
class Reference:
    """The description of one reference function.

    Attributes:
        name: The function is `tdref.<name>`.
        outputs: The names of what it returns, in order.
        faults: The named mistakes that an implementation of it can make.
        label: What a report calls the first output, if not by its name.
    """

    name: str
    outputs: tuple[str, ...]
    faults: Mapping[str, Fault] = field(compare=False, repr=False)
    label: str | None = None

    # Draws and constrains the test cases, and says what they do not cover.
    generator_class: ClassVar[type[CaseGenerator]] = CaseGenerator
    # Further outputs that user code may return, such as the returns beside the advantages.
    derived: ClassVar[tuple[str, ...]] = ()
    # The axes that user code's arrays may have: "T" is [time], and "BT" is [batch, time].
    layouts: ClassVar[tuple[str, ...]] = LAYOUTS
    # Parameters that user code gets only if it names them, and not through `**kwargs`.
    on_request: ClassVar[tuple[str, ...]] = ()
    # Parameters that user code never gets.
    never_offered: ClassVar[tuple[str, ...]] = ("differentiable",)
    # Inputs that user code gets only under their exact names, since a synonym may mean another.
    without_synonyms: ClassVar[tuple[str, ...]] = ()
    # For a loss: the parameters in which it is differentiated.
    trained: ClassVar[tuple[str, ...]] = ()
    # Whether a fault may be named if it explains only some of the wrong results.
    allows_partial_names: ClassVar[bool] = True
    # Whether it learns a table from a list of transitions.
    is_tabular: ClassVar[bool] = False
    # Whether it is GAE. The returns that user code gives beside the advantages may use another λ.
    is_gae: ClassVar[bool] = False

    # The function and its parameters.

    @property
    def function(self) -> Callable[..., Array]:
        return getattr(tdref, self.name)

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters
        return {name: parameters[name] for name in parameters if name not in self.never_offered}

    @property
    def pinnable(self) -> list[str]:
        """The keys that the user may put in `fixed`."""
        names = [name for name in self.parameters if name not in OPTIONS]
        scalars = [
            name
            for name in names
            if not ARGUMENTS[name].axes and ARGUMENTS[name].kind is not OBJECT
        ]
        arrays = [_FIXED_KEY_OF_ARRAY[name] for name in names if name in _FIXED_KEY_OF_ARRAY]
        return scalars + arrays

    @property
    def per_step_names(self) -> list[str]:
        """The parameters that may be one number, or an array with a number for each step."""
        return sorted(
            name for name in self.parameters if name in ARGUMENTS and ARGUMENTS[name].per_row
        )

    @property
    def offered_names(self) -> list[str]:
        """The inputs that user code may take: the parameters, and views such as `dones`."""
        parameters = [name for name in self.parameters if name not in OPTIONS]
        names = [*parameters, *self.sample_case().names()]
        if self.is_gae:
            names.append("critic_lam")
        return list(dict.fromkeys(names))

    @property
    def differentiated_inputs(self) -> tuple[str, ...]:
        """User code for a loss must take at least one of these."""
        return self.trained[:1]

    @property
    def is_loss(self) -> bool:
        return bool(self.trained)

    @property
    def has_output_per_step(self) -> bool:
        return not (self.is_loss or self.is_tabular)

    @property
    def has_exact_cases(self) -> bool:
        """Whether simple inputs give a result that no dtype rounds. With a square root, none do."""
        return True

    # Test cases.

    def generator(self, scope: Scope) -> CaseGenerator:
        return self.generator_class(self, scope)

    def sample_case(self) -> Case:
        """A small case that has every input."""
        return next(self.generator(Scope(frozenset(self.parameters))).cases())

    def default_layout(self, asked: Collection[str]) -> str:
        """The layout to try first on user code that takes these inputs."""
        return self.layouts[0]

    def form(self, layout: str, array: str, dtype: str, device: str | None) -> Form:
        """How user code gets its arrays, given these options of `check`."""
        return Form(layout, array, dtype, device)

    # The right result.

    def arguments(self, case: Case) -> dict[str, Input]:
        """The reference function's arguments, in float64."""
        available = {"time_axis": 0} | case.rows | case.scalars | case.tables
        return {name: available[name] for name in self.parameters if name in available}

    def expected(self, case: Case) -> Outputs:
        """Every output, computed by the reference function itself."""
        return self._named(self.function(**self.arguments(case)))

    def inputs(self, case: Case) -> dict[str, Input]:
        """For test vectors: the arguments of a case of one column, without the batch axis."""
        return {
            name: case.rows[name][:, 0] if name in case.rows else value
            for name, value in self.arguments(case).items()
            if name != "time_axis" and value is not None
        }

    def exact(self, case: Case) -> Outputs:
        """For test vectors: the outputs on `inputs`, where the case holds fractions."""
        return self._named(self.function(**self.inputs(case)))

    def _named(self, result: Array) -> Outputs:
        parts = result if len(self.outputs) > 1 else [result]
        return dict(zip(self.outputs, parts, strict=True))

    # The result of faulty code. See `tdref.oracle.plan`.

    def plan(self, case: Case) -> Plan:
        """The plan of right code, which faults then change."""
        available: dict[str, Input] = case.scalars | case.rows
        plan = Plan(case, **{name: available[name] for name in Plan._fields if name in available})
        if "terminated" in available:
            return plan.with_flags(plan.terminated, plan.truncated)
        return plan

    def evaluate(self, plan: Plan) -> Outputs:
        """Every output, as computed by code that follows `plan`."""
        raise NotImplementedError

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        """Other right ways to write the code, in which a fault gives other numbers."""
        return ()

    # Which results count as equal.

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """How many steps' rounding errors can add up in one result.

        The default is the bound that theorems A16 and A17 prove for GAE. `has_fault` says that the
        code has a fault, which may make its sums decay more slowly.
        """
        rates = case.scalars | case.rows
        may_omit_gamma = has_fault and "lam" in rates
        decay = rates["lam"] if may_omit_gamma else rates.get("lam", 1) * rates["gamma"]
        return effective_horizon(np.max(decay), case.shape[0])

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """What one step's rounding error is proportional to, if the inputs have this magnitude."""
        return magnitude

    def compared(self, case: Case) -> NDArray | None:
        """Which entries of an output are compared. None means all."""
        return None

    def nearest(
        self,
        hypothesis: Hypothesis,
        case: Case,
        got: NDArray,
        epsilon: float,
        stated: Collection[str],
    ) -> tuple[NDArray, float] | None:
        """If several results are right: the one nearest to `got`, and the error allowed from it.

        `stated` holds the names that user code takes or that are fixed.
        """
        return None

    def scales(self, expected: Callable[[], Outputs], got: Outputs, case: Case) -> list[Scale]:
        """The factors by which the output of right code may differ from the reference's."""
        return [UNSCALED]

    def read(self, result: Array, arguments: dict[str, Array], case: Case) -> NDArray:
        """One output of user code as float64 [time, batch]. A wrong shape raises `ValueError`."""
        shape = case.form.arrange(np.empty(case.shape, bool)).shape
        return case.form.time_major(with_shape(read_output(result), shape))

    def unread_entries(self, case: Case) -> dict[str, NDArray]:
        """For some inputs, the steps at which right code does not use them, so NaN is harmless."""
        if "terminated" not in case.rows:
            return {}
        return {
            name: case.rows["terminated"] for name in ("next_values", "next_q") if name in case.rows
        }

    # Reports.

    def notes(self, case: Case, got: Outputs, stated: Collection[str]) -> Iterator[str]:
        """If several results are right: which of them user code gives on this case."""
        return iter(())

    def notes_on_outputs(self, outputs: Sequence[Outputs], scope: Scope) -> Iterator[str]:
        """What else is worth telling the user, given the outputs on all cases."""
        return iter(())

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        """What a report calls one entry of an output, such as "advantages[3]"."""
        name = self.label if self.label and output == self.outputs[0] else output
        return f"{name}{list(case.form.index(*index))}"

    def step_and_column(self, position: tuple[int, ...], case: Case) -> tuple[int, int]:
        """The place in the case that an output's entry belongs to, or else the last step."""
        return (position[0], position[1]) if position else (case.shape[0] - 1, 0)

    def shown_rows(self, case: Case, asked: Collection[str]) -> list[str]:
        """The per-step inputs that a report shows. `asked` are the parameters of user code."""
        hidden = self.hidden_rows(case, asked)
        first = [name for name in _REPORT_ORDER if name in case.rows]
        return [name for name in dict.fromkeys([*first, *case.rows]) if name not in hidden]

    def hidden_rows(self, case: Case, asked: Collection[str]) -> set[str]:
        """Inputs that a case holds only for collectors and buffers, and that would distract."""
        hidden = {"next_actions"}
        if "values" not in case.rows and "case" not in asked:
            hidden |= {own for own, successor in SUCCESSORS.items() if successor in case.rows}
            hidden.add("actions")
        return hidden.difference(asked)


def with_shape(output: NDArray, shape: tuple[int, ...]) -> NDArray:
    """`output` itself, if it has this shape."""
    if output.shape != shape:
        raise ValueError(f"it has shape {output.shape}, and should have shape {shape}")
    return output
