"""Checks on Markov chains, and on a computation as a whole."""
