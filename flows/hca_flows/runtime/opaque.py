"""A wrapper for the values that we send through Prefect and Dask."""

from typing import Generic, TypeVar

Content = TypeVar("Content")


class Opaque(Generic[Content]):
    """An argument or a result that neither of them searches item by item, or shows."""

    __slots__ = ("content",)

    def __init__(self, content: Content) -> None:
        self.content = content
