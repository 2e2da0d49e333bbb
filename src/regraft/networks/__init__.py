"""Networks: backbones, heads, the Classifier and its file."""
