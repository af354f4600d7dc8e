"""The symbols that the theorems share."""

from fractions import Fraction

from proofs import rows
from proofs.core.terms import Function, Product, Variable, define
from proofs.running import run
from tdref.maths.steps import td_error

t, N = rows.t, rows.N
i, j, k, m, n = (Variable(name, least=0) for name in "ijkmn")
ell = Variable("l", least=0)
alpha, gamma, lam = map(rows.scalar, ("alpha", "gamma", "lam"))

r, V, next_V = map(rows.array, ("rewards", "values", "next_values"))
terminated, truncated = map(rows.array, ("terminated", "truncated"))

# An input that a step must not read. It is arbitrary, so no theorem can rely on it.
unread = rows.unread(t)

# Within one episode, with one critic.
delta = define("δ_#1", (t,), run(td_error, r(t), V(t), V(t + 1), gamma, False))

# Whether the episode goes on after row t, and after each of the n rows from t.
goes_on = define("κ_#1", (t,), (1 - terminated(t)) * (1 - truncated(t)))
unbroken = define("κ_{#1:#1+#2}", (t, n), Product(i, n, goes_on(t + i)))

# Control. States and actions are numbered from 0.
s, a, b, next_s, next_a, x = (Variable(name, least=0) for name in ("s", "a", "b", "s'", "a'", "x"))
states, actions = Variable(r"|\mathcal S|", least=0), Variable(r"|\mathcal A|", least=0)
Q, policy = Function("Q(#1, #2)"), Function(r"π(#2 \mid #1)")
state, action = map(rows.array, ("states", "actions"))
HALF = Fraction(1, 2)
