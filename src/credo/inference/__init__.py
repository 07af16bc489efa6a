"""The verbs, the routes, and the `Posterior` that ties model, plan and result together."""
