"""Agent Workflow Protocol packages: check and import."""
