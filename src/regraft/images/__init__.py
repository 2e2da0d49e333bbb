"""Decoding and framing: how any image becomes a fixed-size array."""
