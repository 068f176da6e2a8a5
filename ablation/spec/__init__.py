"""The study file and its space. Imports no torch."""
