"""mailcrew runs a team of coding agents unattended."""
