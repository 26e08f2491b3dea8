"""The config file's records. They have the keys of the original TypeScript program, and our own.

Sections default to `model_construct`, so that start-up builds no validator for one that is not set.
"""
