"""Labelling with a model's help: the table, a head that refits at once, and what to show next."""
