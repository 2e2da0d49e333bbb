"""Writing a trained model in the forms that are deployed, and checking each."""
