"""The daemon's side jobs: presence, notifications, metrics, retention and releasing memory."""
