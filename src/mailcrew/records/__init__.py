"""Typed records and Protocols. No I/O and no clock."""
