"""Policies that spend a budget."""

from bayesbandit.policies.base import Policy
from bayesbandit.policies.budgeted.resourceful import Resourceful
from bayesbandit.policies.budgeted.spending import WithinBudget
from bayesbandit.policies.budgeted.thompson import BudgetedThompson
from bayesbandit.policies.budgeted.ucb_alp import UCBALP

FAMILY: list[type[Policy]] = [BudgetedThompson, UCBALP, Resourceful, WithinBudget]

__all__ = ["UCBALP", "BudgetedThompson", "Resourceful", "WithinBudget"]
