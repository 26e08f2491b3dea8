"""The scripted model, for tests, benchmarks and rehearsals."""
