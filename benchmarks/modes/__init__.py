"""Posteriors with several modes: whether fits are right, and how soon they give the evidence."""
