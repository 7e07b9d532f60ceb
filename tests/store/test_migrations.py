"""What release 0.1.0 stored opens, goes on as that release went on, and is bound as a new store is."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import bayesbandit as bb
from bayesbandit.conduct import Study
from bayesbandit.store import Store, StoreError, migrations
from bayesbandit.store.descriptions import defaults_of
from tests.store import studies

RELEASED = Path(__file__).with_name("released")
NEXT = json.loads((RELEASED / "next.json").read_text())
TRIALS = ["file", "function", "scaled", "predictive", *studies._FAMILIES]


def released(name, folder):
    with closing(sqlite3.connect(folder / name)) as connection:
        connection.executescript((RELEASED / f"{name}.sql").read_text())
    return folder / name


def migration_count(path):
    with closing(Store(path)) as store:
        return len(list(store.records(1, None, migrations.KIND)))


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_gives_the_same_next_assignments_and_passes_its_audit(name, tmp_path):
    (design, outcome), path = studies.designs(tmp_path)[name], released(name, tmp_path)
    Study(design, path).close()
    study = Study(design, path)
    assert "".join(studies.run_trial(study, outcome, 7, 24)) == NEXT[name]
    assert study.audit().confirmed.tolist() == [True] * 26
    assert migration_count(path) == 1


def test_a_source_that_calls_a_stock_family_keeps_the_prior_that_it_had(tmp_path):
    """A store knows a model by its fingerprint alone, so it is the same as if a `source` had made it."""
    (design, outcome), path = studies.designs(tmp_path)["logistic"], released("logistic", tmp_path)
    with pytest.raises(StoreError, match="differs in its"):
        Study(design.replace(model=bb.arms.logistic(["age"], prior_sd=2, intercept=True)), path)
    design = design.replace(model=bb.arms.logistic(["age"], intercept=True))
    Study(design, path).close()
    study = Study(design, path)
    assert "".join(studies.run_trial(study, outcome, 7, 24)) == NEXT["logistic"]
    assert study.audit().confirmed.all()
    exported, closed = (bb.trials.summary(x) for x in (design.analyze(study.patients()), study.analysis()))
    assert exported.value.tolist() == pytest.approx(closed.value.tolist(), nan_ok=True)


@pytest.mark.parametrize("name", [name for name in NEXT if name not in TRIALS and "stock" not in name])
def test_a_bandit_gives_the_same_next_decisions(name, tmp_path):
    (arms, arguments), path = studies.bandits()[name], released(name, tmp_path)
    own = {"policy": arguments["policy"]} if name in ("own", "learner") else {}
    first = studies.run_bandit(bb.Bandit(arms, store=path, **own), 3, 33)
    assert first + studies.run_bandit(bb.Bandit(arms, store=path, **arguments), 33, 63) == NEXT[name]
    again = bb.Bandit(arms, replay=path, store=tmp_path / "again", **own)
    assert "".join(again.history().arm[3:]) == NEXT[name]


@pytest.mark.parametrize("family", ["normal_gamma", "linear"])
def test_a_bandit_opens_once_its_old_prior_is_stated_as_the_refusal_prints_it(family, tmp_path):
    path, arguments = released(f"stock_{family}", tmp_path), [2] * (family == "linear")
    with pytest.raises(StoreError) as refusal:
        bb.Bandit(dict.fromkeys("ab", getattr(bb.arms, family)(*arguments)), store=path)
    model = eval(re.search(r"bb\.arms\.\w+\(.*?\)", str(refusal.value)).group())
    bandit = bb.Bandit(dict.fromkeys("ab", model), store=path)
    assert studies.run_bandit(bandit, 3, 33) == NEXT[f"stock_{family}"]


def test_the_refusal_of_an_old_gaussian_process_gives_its_defaults(tmp_path):
    path, box = released("process", tmp_path), bb.actions.Box({"dose": (0, 1)})
    with pytest.raises(StoreError, match=re.escape("with_gp(mean=0, sd=1, noise_sd=1)")):
        bb.Bandit(box.with_gp(), store=path)
    assert bb.Bandit(box.with_gp(mean=0, sd=1, noise_sd=1), store=path).choose().id == 1


def test_an_old_prior_stands_whatever_the_scenarios_now_say(tmp_path):
    (design, outcome), path = studies.designs(tmp_path)["scaled"], released("scaled", tmp_path)
    study = Study(design.replace(scenarios={"far": {"means": [0, 0, 900], "sds": 1}}), path)
    assert study.design.model.parameters == {"mu": 140, "kappa": 0.01, "alpha": 1, "beta": 100}
    assert "".join(studies.run_trial(study, outcome, 7, 24)) == NEXT["scaled"]


def test_every_default_that_has_changed_has_its_former_value():
    for name, then in json.loads((RELEASED / "defaults.json").read_text()).items():
        now, former = defaults_of(bb.policies.POLICIES[name]), migrations.FORMER_DEFAULTS.get(name, {})
        changed = [key for key in then if key != "policy" and then[key] != now[key]]
        assert [key for key in changed if key not in former] == [], name


def test_changed_code_is_refused_as_far_as_the_old_record_tells_and_wholly_afterwards(tmp_path, monkeypatch):
    (design, _), path = studies.designs(tmp_path)["function"], released("function", tmp_path)
    before = path.read_bytes()

    def hopeless(look):
        return {"futile": look.prob_best < 0.35}

    with pytest.raises(StoreError, match=r"stopping\.rule has changed"):
        Study(design.changed(stopping={"rule": hopeless}), path)
    monkeypatch.setattr(studies, "LIMIT", 0.001)
    with pytest.raises(StoreError, match="does not give look 1"):
        Study(design, path)
    assert path.read_bytes() == before
    monkeypatch.undo()
    Study(design, path)
    monkeypatch.setattr(studies, "LIMIT", 0.3501)
    with pytest.raises(StoreError, match="the global LIMIT of hopeless"):
        Study(design, path)

    arms, path = studies.bandits()["own"][0], released("own", tmp_path)
    with pytest.raises(StoreError, match="policy Leaning"):
        bb.Bandit(arms, studies.Leaning(lambda total: total**3), store=path)
    bb.Bandit(arms, studies.Leaning(lambda total: total**2), store=path)
    with pytest.raises(StoreError, match="policy Leaning"):
        bb.Bandit(arms, studies.Leaning(lambda total: total * 2), store=path)


def test_a_changed_rule_file_is_not_migrated(tmp_path):
    (design, _), path = studies.designs(tmp_path)["file"], released("file", tmp_path)
    (tmp_path / "rule.py").write_text(studies.RULE_FILE.replace("futile", "superior"))
    with pytest.raises(StoreError, match=r"stopping\.rule has changed"):
        Study(design, path)
    assert migration_count(path) == 0


def test_a_file_that_cannot_be_written_is_migrated_in_memory(tmp_path, monkeypatch):
    (design, _), path = studies.designs(tmp_path)["function"], released("function", tmp_path)
    (arms, arguments), other = studies.bandits()["own"], released("own", tmp_path)
    before, connect = path.read_bytes() + other.read_bytes(), sqlite3.connect

    def read_only(file, uri=False, **options):
        """File modes would not stop an administrator."""
        return connect(file if uri else f"{file.as_uri()}?mode=ro", uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    study = Study(design, path)
    assert study.audit().confirmed.all() and len(study.patients()) == 7
    assert len(bb.Bandit(arms, store=other, **arguments).history()) == 3
    with pytest.raises(StoreError, match="read-only"):
        study.enrol("next")
    assert path.read_bytes() + other.read_bytes() == before
