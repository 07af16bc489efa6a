"""A contract for import-linter. Its own `acyclic_siblings` judges whole folders, not modules."""

import graphlib

import grimp
from importlinter import Contract, ContractCheck, output


class NoCircles(Contract):
    """No module imports itself through others, even inside a function. Annotations are exempt."""

    def check(self, graph, verbose):
        graph = grimp.build_graph("credo", exclude_type_checking_imports=True, cache_dir=None)
        importers = {name: graph.find_modules_that_directly_import(name) for name in graph.modules}
        try:
            graphlib.TopologicalSorter(importers).prepare()
        except graphlib.CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(check.metadata["circle"]))
