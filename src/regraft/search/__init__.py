"""Searching settings with Ray Tune, given a function that runs one trial."""
