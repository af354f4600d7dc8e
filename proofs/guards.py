"""Refusals of what the core would rightly prove, but a reader would misread."""

import re
from collections.abc import Iterable
from itertools import permutations, product
from typing import Any

from sympy import Add

from proofs.core.normal import factors, normal, stands_for
from proofs.core.rules import Supposition
from proofs.core.terms import Apply, Binder, Equation, Function, Term, Variable, require, term
from proofs.order import sides

# One letter or upright word, with any accent, primes and scripts; or the size of a set.
_ONE_SYMBOL = re.compile(
    r"(∇|\\(bar|hat|tilde) )?([^\W\d_]|\\mathrm\{[\w ]+\}|\\ell)('|[_^](\{.*\}|[\w*]|\\\w+))*"
    r"|\|\\mathcal \w\|"
)
_HOLE = r"#\d(\+#\d)*"


def require_readable(terms: Iterable[Term]) -> None:
    """No two symbols look alike, and a function shows each of its arguments."""
    symbols: set[Variable | Function] = set()
    for part in (part for whole in terms for part in whole.walk()):
        if isinstance(part, Apply):
            symbols.add(part.function)
            count = len(part.arguments) - len(part.function.implicit)
            require(_shows(part.function.shown, count), f"{part.function.shown} hides an argument")
        elif isinstance(part, Variable | Binder):
            symbols.add(variable := part.index if isinstance(part, Binder) else part)
            require(_ONE_SYMBOL.fullmatch(variable.name), f"{variable.name} is not one symbol")
    require_distinct(symbols)


def require_distinct(symbols: Iterable[Variable | Function]) -> None:
    for first, second in permutations(map(_look, set(symbols)), 2):
        pattern = re.sub(r"\\#", lambda _: r"[^{}(),:|]+", re.escape(first))
        # A variable before a bracket would read as the function of that name.
        alike = re.fullmatch(pattern, second) or first.startswith(second + "(")
        require(not alike, f"two symbols print alike: {first} and {second}")


def _look(symbol: Variable | Function) -> str:
    text = re.sub(_HOLE, "#", symbol.name if isinstance(symbol, Variable) else symbol.shown)
    text = re.sub(r"([_^])([^{\\]|\\\w+)", r"\1{\2}", text)
    return text.replace(r"\big", "").replace(r"\mid", "|").replace(" ", "")


def _shows(shown: str, count: int) -> bool:
    """Whether the arguments can be read off in turn, as from #1 and #1+#2."""
    known: set[str] = set()
    for hole in sorted((m[0] for m in re.finditer(_HOLE, shown)), key=len):
        if len(new := set(hole.split("+")) - known) == 1:
            known |= new
    return len(known) == count


def is_instance(claim: Equation, hypothesis: Supposition) -> bool:
    """Whether the claim is the hypothesis at some of its terms, but for rearranging and scale."""
    gap, is_equation = _gap(claim), sides(hypothesis.equation)[1] == "="
    wanted = (gap, -gap) if is_equation else (gap,) * (sides(claim)[1] == "≤")
    if not gap or _functions_in(gap) != _functions_in(_gap(hypothesis.equation)):
        return False
    parts = [*claim.left.walk(), *claim.right.walk()]
    terms = {*claim.free, *(a for p in parts if isinstance(p, Apply) for a in p.arguments)}
    terms |= set(map(term, range(3)))
    choices = ([value for value in terms if stands_for(v, value)] for v in hypothesis.for_all)
    instances = (dict(zip(hypothesis.for_all, values, strict=True)) for values in product(*choices))
    return any(_gap(hypothesis.equation.at(values)) in wanted for values in instances)


def _gap(claim: Equation) -> Any:
    left, _, right = sides(claim)
    return normal(right - left).primitive()[1]


def _functions_in(gap: Any) -> set[Any]:
    atoms = (atom for monomial in Add.make_args(gap) for atom, _ in factors(monomial))
    return {atom.args[0] for atom in atoms if len(atom.args) > 1}
