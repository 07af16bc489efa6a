"""Adjusted means, comparisons and slopes: a quantity of each row, averaged over a population."""
