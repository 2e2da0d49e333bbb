"""Planning a run and carrying out its stages."""
