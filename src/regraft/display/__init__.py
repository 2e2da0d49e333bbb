"""Progress and text for a terminal or notebook."""
