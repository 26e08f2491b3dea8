"""The built-in git steps: checkout, commit, verify, push and merge."""
