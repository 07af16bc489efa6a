"""One module for each route: `solve(plan, settings)` runs an engine and returns a result."""
