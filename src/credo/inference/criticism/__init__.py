"""How well a model suits its data, and how much its answers owe to its priors."""
