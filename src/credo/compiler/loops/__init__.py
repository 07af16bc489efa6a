"""From a graph to fused loops, written as readable Python."""
