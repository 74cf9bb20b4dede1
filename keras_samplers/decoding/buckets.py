"""Rounds sizes up to a few values, so that few shapes are compiled."""


def bucket(length: int, limit: int | None = None) -> int:
    """Rounds `length` up to a power of two, but not past `limit`."""
    rounded = 1 << (length - 1).bit_length()
    return min(rounded, limit or rounded)


def fine_bucket(count: int) -> int:
    """Rounds `count` up to one of 1, 2, 3, 4, 6, 8, 12, 16, ..."""
    smaller = bucket(count) * 3 // 4
    return smaller if count <= smaller else bucket(count)
