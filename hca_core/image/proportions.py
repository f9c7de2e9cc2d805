"""Whether two pictures can be resized onto each other."""

from hca_core.stage import UnfitInputError

MOST_STRETCH = 1.1  # sizes rounded to a network's stride stay within this


def are_alike(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether the shapes have the same proportions, to within a pixel and a little stretch."""
    (rows, columns), (other_rows, other_columns) = first[:2], second[:2]
    if (rows, columns) == (other_columns, other_rows):
        return rows == columns  # one is turned, however nearly square they are
    is_too_wide = columns * other_rows > MOST_STRETCH * (rows + 1) * (other_columns + 1)
    is_too_tall = rows * other_columns > MOST_STRETCH * (columns + 1) * (other_rows + 1)
    return not (is_too_wide or is_too_tall)


def size_of(shape: tuple[int, ...]) -> str:
    return f"{shape[1]} × {shape[0]}"


def check_map(shape: tuple[int, ...], wanted: tuple[int, ...], argument: str) -> None:
    """Refuse a map of other proportions, unless it is square, as networks often leave theirs."""
    if shape[0] != shape[1] and wanted[0] != wanted[1] and not are_alike(shape, wanted):
        raise UnfitInputError(
            f"a map of {size_of(shape)} has other proportions than the photo or the other maps; "
            "was it made without turning the photo upright?",
            argument,
        )
