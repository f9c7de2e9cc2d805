from .browsing import open_store as open_store
from .errors import BadFileError as BadFileError
from .errors import DamagedPackError as DamagedPackError
from .errors import InputError as InputError
from .reading import read_image as read_image
