"""Choosing whatever a recipe leaves open, within the time and limits given."""
