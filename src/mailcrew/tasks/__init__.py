"""How each task stands, and the side jobs that follow from that: slots, manifests and the watchdog."""
