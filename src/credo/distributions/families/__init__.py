"""The families of single numbers, and those over categories."""
