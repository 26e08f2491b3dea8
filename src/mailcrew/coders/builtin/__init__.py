"""The coder that runs the model's loop itself."""
