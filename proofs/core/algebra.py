"""Whether a polynomial is 0 wherever some others are. A yes is always right; a no may not be."""

from typing import Any

from sympy import QQ, Add
from sympy.polys.rings import PolyRing

from proofs.core.normal import Flag, Polynomial, factors


def vanishes(gap: Polynomial, zeros: list[Polynomial]) -> bool:
    monomials = [monomial for value in (gap, *zeros) for monomial in Add.make_args(value)]
    atoms = list(dict.fromkeys(atom for monomial in monomials for atom, _ in factors(monomial)))
    convert = PolyRing(atoms, QQ, "grevlex")
    flags = [convert(atom) for atom in atoms if isinstance(atom, Flag)]
    return _vanishes(convert(gap), list(map(convert, zeros)), flags)


def _vanishes(gap: Any, zeros: list[Any], flags: list[Any]) -> bool:
    """Divide by the zeros; or try a flag both ways; or solve a zero for an atom and substitute."""
    zeros = [zero for zero in zeros if zero]
    if not gap.rem(zeros):
        return True
    if flags:
        flag, *rest = flags
        cases = ([p.subs(flag, value) for p in (gap, *zeros)] for value in (0, 1))
        return all(_vanishes(gap, zeros, rest) for gap, *zeros in cases)
    for zero in zeros:
        for atom in gap.ring.gens:
            if (slope := zero.diff(atom)) and slope.is_ground:
                gap, *zeros = (p.compose(atom, atom - zero / slope.LC) for p in (gap, *zeros))
                return _vanishes(gap, zeros, flags)
    return False
