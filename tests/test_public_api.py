"""What an editor, a type checker and `help()` can tell of the public names."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import credo as cr
from credo.results.marginals.marginal import Marginal
from credo.results.predictive import Prediction


def public_methods(cls):
    """As a type checker reads them: without running any descriptor."""
    found = {name: inspect.getattr_static(cls, name) for name in dir(cls) if name[0] != "_"}
    bound = {name: each for name, each in found.items() if hasattr(each, "__get__")}
    return {f"{cls.__name__}.{name}": each for name, each in bound.items()}


MEMBERS = public_methods(cr.Posterior) | public_methods(Prediction) | public_methods(Marginal)
FUNCTIONS = {name: each for name in cr.__all__ if inspect.isfunction(each := getattr(cr, name))}


@pytest.mark.parametrize("name", MEMBERS | FUNCTIONS)
def test_a_public_callable_declares_its_types(name):
    member = (MEMBERS | FUNCTIONS)[name]
    for wrapper in ("fget", "func", "__func__"):  # Properties, cached ones and class methods.
        member = getattr(member, wrapper, member)
    assert inspect.isfunction(member), "A type checker sees only what `def` declares."
    signature = inspect.signature(member)
    types = [p.annotation for p in signature.parameters.values() if p.name not in ("self", "cls")]
    assert signature.empty not in (*types, signature.return_annotation)
    if member.__module__.startswith("credo.inference.posterior"):
        assert not re.search(r"\bAny\b", str(signature))
        assert member.__doc__


def test_type_checkers_see_each_lazy_name_where_it_lives():
    tree = ast.parse(Path(cr.__file__).read_text())
    guarded = next(s for s in tree.body if isinstance(s, ast.If)).body
    declared = {a.name: each.module.removeprefix("credo.") for each in guarded for a in each.names}
    assert declared == cr._LAZY
    assert set(declared) <= set(cr.__all__)
    assert not [s for s in tree.body if getattr(s, "name", "") == "__getattr__"]


def test_no_verb_loads_until_it_is_used():
    script = """
import sys, credo
verbs = "predict update comparison.folds comparison.elbo saving.save display.views exports.arviz"
names = [f"credo.inference.{verb}" for verb in verbs.split()] + ["pandas", "matplotlib", "scipy"]
print([name for name in names if name in sys.modules])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "[]"


@pytest.mark.parametrize("verb", ["loo", "log_evidence"])
def test_a_verbs_warning_points_at_the_users_line(verb):
    m = cr.Model()
    m.observe("y", cr.Normal(m.param("mu", cr.Normal(0, 1)), 1), [0.3, 2.0])
    post = cr.fit(m, seed=1)
    object.__setattr__(post.diagnostics, "problems", ("Planted.",))
    with pytest.warns(cr.InferenceWarning) as caught:
        getattr(post, verb)()
    assert caught[0].filename == __file__
