"""The gates that decide whether a state's work counts as done."""
