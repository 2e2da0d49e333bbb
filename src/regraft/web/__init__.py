"""The prediction server and the labelling app."""
