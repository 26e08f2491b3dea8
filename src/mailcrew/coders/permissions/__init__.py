"""What a model's tools may do."""
