"""What tar and zip files have in common: members with paths, as in a folder."""

from collections.abc import Callable, Iterator

from hca_storage.datasets.containers.base import Container, Member
from hca_storage.datasets.containers.sidecars import LONGEST_SIDECAR, SIDECARS, read_sidecar
from hca_storage.datasets.listing import PICTURES, is_hidden, may_be_picture
from hca_storage.errors import MAX_FILE_BYTES, TOO_LARGE
from hca_storage.files.locations import Place
from hca_storage.files.names import split_extension
from hca_storage.images.opening import is_image


class Archive(Container):
    def member(self, path: str, place: Place, read: Callable[[], bytes]) -> Iterator[Member]:
        """The member, unless it is hidden. It is read only if that is needed, and safe."""
        extension = split_extension(path)[1]
        if any(is_hidden(part) for part in path.split("/") if part.strip(".")):
            return
        is_sidecar = extension in SIDECARS and place.size <= LONGEST_SIDECAR
        content: bytes | str = TOO_LARGE
        if is_sidecar or (may_be_picture(path) and place.size <= MAX_FILE_BYTES):
            try:
                content = read()
            except Exception as error:  # each decompressor has errors of its own
                content = self.blame(error)
        if extension in PICTURES:
            yield Member(path, self.picture(path, place, content), {})
        elif isinstance(content, str):
            yield Member(path, None, {})
        elif is_sidecar:
            yield Member(path, None, read_sidecar(extension, content))
        else:
            yield Member(
                path, self.picture(path, place, content) if is_image(content) else None, {}
            )
