"""How estimators behave over repeated data sets."""
