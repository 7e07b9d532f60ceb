import bayesbandit as bb
from tests.policies.cases import Case

CONTEXTS = [[1.0, 0.0], [0.0, 1.0]]


def by_context(costs, budget, **options):
    truth = bb.environments.GLM([[1.0, -1.0], [0.0, 0.5], [2.0, -2.0]], contexts=CONTEXTS)
    arms = dict.fromkeys("abc", bb.arms.logistic(2))
    return arms, bb.environments.Budgeted(truth, costs, budget, **options)


def coins():
    truth = bb.environments.Bernoulli([0.2, 0.5, 0.8])
    arms = dict.fromkeys("abc", bb.arms.beta_bernoulli())
    return arms, bb.environments.Budgeted(truth, [0.1, 0.2, 0.7], 5, mean_costs=[0.1, 0.1, 0.5])


CASES = {
    "BudgetedThompson": Case(lambda: by_context([1, 2, 3], 45, mean_costs=[1, 1, 2])),
    "UCBALP": Case(lambda: by_context([1, 2, 3], 25, mean_costs=[1, 1, 2])),
    "Resourceful": Case(
        lambda: by_context({"money": [1, 2, 3], "hours": [2, 1, 1]}, {"money": 45, "hours": 35}),
        {"contexts": CONTEXTS},
    ),
    "WithinBudget": Case(coins),
}
