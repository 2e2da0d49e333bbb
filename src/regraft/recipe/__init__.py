"""The description of a run: its schema, its file format and the presets."""
