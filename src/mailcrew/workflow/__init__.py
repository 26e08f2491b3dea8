"""The pure core: machine, templates, verdicts, scorers. No I/O and no clock."""
