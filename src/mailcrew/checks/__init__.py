"""Numbered validation rules, and the doctor."""
