"""A fingerprint changes with behaviour, and with nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesbandit as bb
from bayesbandit.store import code
from bayesbandit.store.fingerprint import difference, fingerprint

# Each is a program that defines f, with two fillings that differ in what they do.
CHANGES = [
    ("def f(q): return {@: q < 0.35}", "'futile'", "'superior'"),
    ("def f(q): return {'futile': q @ 0.35, 'superior': q > 0.9}", "<", ">"),
    ("def f(q): return q[:, 1:] * @", "2", "3"),
    ("def f(q): return q // @", "2", "2.0"),
    ("def f(a, b): return @", "a - b", "b - a"),
    ("def f(@): return a - b", "a, b", "b, a"),
    ("def f(q):\n if @ q: return 1\n return 2", "", "not"),
    ("def f(q):\n for x in q:\n  if x: @\n  q = x\n return q", "break", "continue"),
    ("def f(q):\n while q > 1 and q < @: q /= 2\n return f'{q!r}{q:>3}'", "9", "8"),
    ("def f(q):\n try: return 1 / q\n except @: return 0", "ZeroDivisionError", "KeyError"),
    ("def f(q): return [x for x in q if x in {@, 'b'}]", "'a'", "'c'"),
    ("def f(q): return 1 if @(x > 1 for x in q) else 2", "any", "all"),
    ("def f(q): return sorted(q, key=lambda x: @x)", "-", "+"),
    ("def f(q): return round(q, @=2)", "ndigits", "digits"),
    ("LIMIT = @\ndef f(q): return q < LIMIT", "0.35", "0.3500001"),
    ("LIMIT = {'a': [@]}\ndef g(): return LIMIT\ndef f(q): return g()", "1", "True"),
    ("LIMIT = @\ndef f(q): return globals()['LIMIT']", "1", "2"),
    ("def f(q): return g(q)\ndef g(q): return f(q @ 1)", "+", "-"),
    ("def make(x):\n return lambda q: q < x\nf = make(@)", "1", "2"),
    ("def f(q, x=@): return x", "1", "2"),
    ("def f(q, *, x=@): return x", "1", "2"),
    ("def f(q): return f.limit\nf.limit = @", "1", "2"),
    ("from math import @ as g\ndef f(q): return g(q)", "floor", "ceil"),
    ("class A:\n limit = @\nclass B(A):\n def __call__(self): return self.limit\nf = B()", "1", "2"),
    ("class A:\n def __call__(self): return self._g()\n def _g(self): return @\nf = A()", "1", "2"),
    ("class A:\n __slots__ = 'x'\nf = A(); f.x = @", "1", "2"),
    ("class A:\n @@classmethod\n def g(cls): return @\nf = A.g", "1", "2"),
    ("import dataclasses as d\n@@d.dataclass(frozen=True)\nclass A:\n x: int = @\nf = lambda: A()", "1", "2"),
    ("import typing\nclass A(typing.NamedTuple):\n x: int = @\nf = lambda: A()", "1", "2"),
    ("import enum\nclass A(enum.Enum):\n X = @\nf = lambda: A.X.value", "1", "2"),
    ("import types\nS = types.SimpleNamespace(x=@)\nf = lambda: S.x", "1", "2"),
    ("import functools\nf = functools.partial(max, @)", "1", "2"),
    ("from functools import *\ndef g(x): return x\nf = update_wrapper(partial(g, @), g)", "1", "2"),
    ("import functools\n@@functools.wraps(max)\ndef f(q): return @", "1", "2"),
    ("import functools\n@@functools.cache\ndef f(q): return @", "1", "2"),
    ("import fractions, pathlib\nf = fractions.Fraction(@, 3), pathlib.Path('a/b')", "1", "2"),
    ("import numpy as np\nX = np.arange(5000) == @\ndef f(q): return X[q]", "2500", "2501"),
    ("import numpy as np\nfrom numpy import @ as g\ndef f(q): return g(q)", "mean", "median"),
    ("import numpy as np\n@@np.errstate(all='ignore')\ndef f(q): return @", "1", "2"),
    ("import numpy as np\nR = np.random.default_rng(@)\ndef f(q): return R.random()", "1", "2"),
    ("from scipy import stats\nD = stats.@(3)\ndef f(q): return D.cdf(q)", "t", "chi2"),
    ("from scipy.stats import @ as D\ndef f(q): return D.cdf(q)", "norm", "cauchy"),
]


def filled(program, filling):
    return "@".join(part.replace("@", filling) for part in program.split("@@"))


def defined(text, file=None):
    if file:
        file.write_text(text)
    exec(compile(text, str(file or "<string>"), "exec"), namespace := {"__name__": "__main__"})
    return namespace["f"]


def differ(one, other):
    return difference(fingerprint(one), json.loads(json.dumps(fingerprint(other))))


@pytest.mark.parametrize(("program", "one", "other"), CHANGES)
def test_any_change_is_seen_with_a_source_file_or_without(program, one, other, tmp_path):
    one, other = filled(program, one), filled(program, other)
    same = [defined(one), defined(one, tmp_path / "a.py"), defined(f"# Moved.\n\n{one}", tmp_path / "b.py")]
    for thing in same:
        assert differ(thing, defined(one)) is None
        assert differ(thing, defined(other)) and differ(thing, defined(other, tmp_path / "c.py"))


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "1", "2", "300", "0.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({} + {})", "({} - {})", "({} < {})", "({} or {})", "({} and {})", "({} if a else {})"]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@given(st.lists(EXPRESSIONS, min_size=10, max_size=30))
def test_functions_with_one_fingerprint_give_the_same_values(expressions):
    seen = {}
    for function in (eval(f"lambda a, b: {text}") for text in expressions):
        values = [function(a, b) for a in (0, 1, 7) for b in (0, 2, 500)]
        assert seen.setdefault(code.compiled_digest(function.__code__), values) == values


def test_what_has_no_bearing_is_not_seen():
    plain = defined("SEEN = []\ndef f(q):\n SEEN.append(q)\n x = q + 1\n return x")
    other = 'SEEN, UNUSED = [1], 2\ndef g(q: int):\n """Said."""\n '
    other += "SEEN.append(q)\n y = (q\n+ 1)\n return y\nf = g"
    assert differ(plain, defined(other)) is None
    exec("def f(q): return q + 1\nclass A: x = 1", bare := {})
    exec("def f(q): return q + 2\nclass A: x = 2", changed := {})
    assert differ(bare["f"], changed["f"]) and differ(bare["A"], changed["A"])


def test_a_file_that_was_edited_after_it_was_run_is_not_believed(tmp_path):
    running = defined("def f(q): return q < 1", tmp_path / "rule.py")
    assert differ(running, defined("def f(q): return q > 10", tmp_path / "rule.py")) == "the code of f()"
    pair = "f = [lambda q: q < 1, lambda q: q > 1]"
    first, second = defined(pair, tmp_path / "pair.py")
    assert differ(first, second) and None not in (code.source_digest(x.__code__) for x in (first, second))


@pytest.mark.parametrize(
    "program",
    [
        "import own_limits\ndef f(q): return q < own_limits.limit()",
        "from own_limits import limit\ndef f(q): return q < limit()",
        "def f(q):\n import own_limits\n return q < own_limits.limit()",
        "def f(q):\n from own_limits import limit\n return q < limit()",
    ],
)
def test_the_users_own_modules_are_followed(program, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for value in ("0.3", "0.30", "0.456"):
        (tmp_path / "own_limits.py").write_text(f"LIMIT = {value}\ndef limit(): return LIMIT")
        found.append(fingerprint(defined(program)))
        del sys.modules["own_limits"]
    assert difference(found[0], found[1]) is None
    assert "LIMIT" in difference(found[0], found[2])


def test_a_learner_is_the_same_after_an_upgrade(tmp_path, monkeypatch):
    def policy(alpha=2.0, **others):
        return bb.policies.EpochGreedy(make_pipeline(StandardScaler(), Ridge(alpha, **others)))

    arms, path = dict.fromkeys("ab", bb.arms.bounded(2)), tmp_path / "study.sqlite"
    bb.Bandit(arms, policy(), store=path).choose([0.1, 0.2])
    old = Ridge.__init__

    def upgraded(self, alpha=1.0, *, fit_intercept=True, tol=1e-3, brand_new="auto"):
        old(self, alpha, fit_intercept=fit_intercept, tol=tol)
        self.brand_new, self._private = brand_new, object()

    monkeypatch.setattr(Ridge, "__init__", upgraded)
    assert bb.Bandit(arms, policy(), store=path).choose([0.1, 0.2]).id == 1
    for other in (policy(3.0), policy(fit_intercept=False), policy(brand_new="other")):
        with pytest.raises(ValueError, match="policy EpochGreedy"):
            bb.Bandit(arms, other, store=path)
    monkeypatch.undo()
    assert differ(*(Ridge().fit(np.eye(2), [0, y]) for y in (1, 2)))


def other_pythons():
    return [path for path in os.environ.get("BAYESBANDIT_PYTHONS", "").split(os.pathsep) if path]


@pytest.mark.parametrize("python", [sys.executable, *other_pythons()])
def test_another_process_or_python_gives_the_same_fingerprints(python, tmp_path):
    """BAYESBANDIT_PYTHONS lists other interpreters, which need NumPy, SciPy and pandas."""
    programs = [filled(program, one) for program, one, _ in CHANGES]
    script = f"""
import json, pathlib, sys, types
for name, folder in (("bayesbandit", "."), ("bayesbandit.store", "store")):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(pathlib.Path({str(Path(bb.__file__).parent)!r}, folder))]
from bayesbandit.store.fingerprint import fingerprint
found = []
for number, text in enumerate({programs!r}):
    (file := pathlib.Path({str(tmp_path)!r}, f"{{number}}.py")).write_text(text)
    for name in (str(file), "<none>"):
        exec(compile(text, name, "exec"), namespace := {{"__name__": "__main__"}})
        found.append(fingerprint(namespace["f"]))
print(json.dumps(found))
"""
    theirs = json.loads(subprocess.check_output([python, "-I", "-c", script]))
    for number, text in enumerate(programs):
        assert difference(fingerprint(defined(text, tmp_path / "own.py")), theirs[2 * number]) is None, text
        assert difference(fingerprint(defined(text)), theirs[2 * number + 1]) is None, text
