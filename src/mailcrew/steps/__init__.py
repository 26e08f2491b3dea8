"""Perform one step of a run: command, plan, work item, gate."""
