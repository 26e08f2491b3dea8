"""Reads verdicts, plans and scores out of text. Nothing here calls a model."""
