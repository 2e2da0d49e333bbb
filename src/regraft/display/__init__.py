"""Progress and results as rich text."""
