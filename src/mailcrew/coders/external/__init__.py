"""What Copilot and ACP agents have in common: another program owns the loop, and we own the rules."""
