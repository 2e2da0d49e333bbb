"""Running the stages of a plan, and gradient descent."""
