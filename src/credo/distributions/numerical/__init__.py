"""Answers by numerical methods, for whatever has no formula."""
