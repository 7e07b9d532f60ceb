"""Samples from the posterior of any model, given its data and perhaps a starting point."""
