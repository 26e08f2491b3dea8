"""The loop: admit, pick, step, commit, wait."""
