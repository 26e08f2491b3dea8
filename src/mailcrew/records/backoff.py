"""How long to wait before trying again."""


def backoff(failures: int, *, first: float = 1, longest: float) -> float:
    """Seconds to wait after this many failures in a row: `first` after one, then doubling up to `longest`."""
    return min(first * 2.0 ** min(failures - 1, 64), longest)
