"""Creates a team's files, and runs its agents on this machine."""
