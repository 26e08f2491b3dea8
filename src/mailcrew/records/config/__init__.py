"""The config file. Keys are the original's, with ours beside them."""
