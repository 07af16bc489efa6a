"""The table of operations. Importing a module here enters its rows in `node.OPS`."""

from credo.graph.ops import elementwise, indexing, linalg, reduction, simplification, special, views
