"""Model endpoints, usage and prices."""
