"""Phrases that many messages share."""


def counted(count: int, noun: str) -> str:
    """With the noun in the plural, if need be.

    >>> counted(1, "image"), counted(2000, "new mask")
    ('1 image', '2000 new masks')
    """
    return f"{count} {noun}{'s' * (count != 1)}"


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs the {extra} extra: pip install 'hca-saliency[{extra}]'"
