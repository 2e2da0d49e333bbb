"""Solving a linear head on frozen features, with its settings chosen by cross-validation."""
