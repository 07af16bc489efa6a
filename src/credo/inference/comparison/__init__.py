"""How well a model accounts for its data: the evidence, its lower bound, and leave-one-out."""
