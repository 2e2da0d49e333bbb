"""From logits to probabilities, decisions and metrics, in NumPy."""
