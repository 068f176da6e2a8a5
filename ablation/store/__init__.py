"""The record, which is the truth, and its mirror in MLflow."""
