"""Models as PyMC's users write them, through the public interface."""

import arviz as az
import cloudpickle
import pytest

import bayesbandit as bb
from bayesbandit.arms.model import read_model
from tests.arms.styles import STYLES, cases

pytestmark = pytest.mark.filterwarnings("ignore:.*missing values")


@pytest.mark.parametrize("name", cases("awkward_names", "labelled_by_band", "labelled_by_month"))
def test_from_a_store_to_a_saved_report(name, tmp_path):
    style = STYLES[name]

    def arms():
        return style.model() if "arm" in style.coords else dict.fromkeys("ab", style.model())

    with bb.Bandit(arms(), seed=1, store=tmp_path / "study.db") as bandit:
        bandit.observe(bandit.choose(style.context).id, style.reward)
    with bb.Bandit(arms(), store=tmp_path / "study.db") as bandit:
        assert style.method in (None, bandit.inference()[bandit.arms[0]].method)
        posterior = bandit.posterior(20, style.context)
        findings = bandit.report(tmp_path / "report.html", audit=False)
    assert len(az.extract(posterior, keep_dataset=True).data_vars) > len(read_model(style.model()).parameters)
    world = bb.environments.Prior(contexts=None if style.context is None else [style.context])
    shipped = cloudpickle.loads(cloudpickle.dumps(bb.arms.read_arms(arms())))
    runs = bb.simulate(shipped, {"ts": bb.policies.Thompson()}, world, horizon=3, replicates=2, seed=1)
    for result in (posterior, findings, runs):
        bb.save(result, tmp_path / "result.nc")
        assert bb.load(tmp_path / "result.nc").equals(result)
