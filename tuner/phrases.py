"""Times, counts and sizes, as a search's progress and its result word them."""


def format_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def format_count(trials: int) -> str:
    return f"{trials} trial{'s' * (trials != 1)}"


def format_best(seconds: float, default_seconds: float | None) -> str:
    gain = f" ({default_seconds / seconds:.2f}x the default)" if default_seconds else ""
    return f"best {format_seconds(seconds)}{gain}"


def format_ends(ends: tuple[int, int]) -> str:
    """As the command line takes a size: `8`, or `1..700`."""
    return "..".join(map(str, dict.fromkeys(ends)))
