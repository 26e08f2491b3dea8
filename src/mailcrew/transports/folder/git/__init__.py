"""Git sync: commit our changes, replay them on the remote's tip, bring the clone there, and push.

Commits are built in a scratch index, never by rebase or stash. So the clone is never left in the
middle of anything, and only files that the remote changed are touched under a running daemon.
"""
