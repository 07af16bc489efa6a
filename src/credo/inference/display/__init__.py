"""A posterior to look at: its plots, its report and its view in a notebook."""
