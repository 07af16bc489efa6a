"""From a table to numbers: columns, factors and design matrices."""
