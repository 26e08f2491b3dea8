"""The config file. Keys are the original's, with ours beside them.

Sections default to `model_construct`, which spares each start the building of their own validators.
"""
