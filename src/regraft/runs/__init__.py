"""A run: the pipeline and its steps, the run folder, and what a run takes from an earlier one."""
