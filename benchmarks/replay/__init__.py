"""Searches replayed on real learning curves, so that twenty repeats take minutes."""
