"""What a run says to people, and to the next attempt."""
