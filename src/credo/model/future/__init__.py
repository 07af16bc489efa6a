"""What is to be predicted: a joint's outcomes on its own rows, on other rows, or further on."""

from credo.model.future.request import Future, future_of

__all__ = ["Future", "future_of"]
