"""Fused forms of the plain layers. Each is tested against the layer that it replaces."""
