"""Numbers as people read them."""

MB = 1e6


def figure(value: float) -> str:
    """Three digits or more, and no exponent."""
    return f"{value:.{0 if value >= 100 or not value else 1 if value >= 10 else 2}f}"


def growth(mb_per_s: float) -> str:
    return f"{'+' if mb_per_s > 0 else '-'}{size(1e6 * abs(mb_per_s))}/s" if abs(mb_per_s) >= 0.001 else "0"


def size(nbytes: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= factor:
            return f"{figure(nbytes / factor)} {unit}"
    return f"{nbytes:.0f} B"
