"""The priors of a regression: the user's, or defaults on the scale of the data."""
