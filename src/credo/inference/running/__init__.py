"""What a long job needs around it: room in memory, an executor, and a progress bar."""
