"""Models and fits in the forms that other tools read."""
