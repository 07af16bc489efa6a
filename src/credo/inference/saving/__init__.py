"""What goes into a saved fit, and how a posterior comes back from one."""
