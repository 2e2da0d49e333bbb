"""Using a finished model, whatever runs it."""
