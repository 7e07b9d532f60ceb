"""The report on a comparison of policies, and its plots."""
