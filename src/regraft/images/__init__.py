"""Decoding and framing: how any picture becomes a fixed-size array."""
