from .errors import BadFileError as BadFileError
from .errors import DamagedPackError as DamagedPackError
from .errors import InputError as InputError
from .images.reading import read_image as read_image
from .store.reader import open_store as open_store
