"""What a person can see and do, shared by the commands and the dashboard."""
