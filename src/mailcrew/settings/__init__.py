"""Read the files that people write: config, roles, workflow, roster, manifest."""
