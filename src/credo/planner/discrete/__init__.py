"""The states of discrete unknowns, and the terms of a log density over them."""
