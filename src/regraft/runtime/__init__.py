"""Where work runs: devices, processes, and the frozen pass that gives features."""
