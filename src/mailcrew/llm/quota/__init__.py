"""Prices, spend and its limits."""
