"""`python -m mailcrew` is the `agent` command."""

from mailcrew.cli.main import main

main()
