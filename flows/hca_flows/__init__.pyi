from .api import evaluate as evaluate
from .api import fuse as fuse
from .api import refine as refine
from .api import run as run
from .api import sweep as sweep
from .errors import BrokenOffError as BrokenOffError
from .errors import SetupError as SetupError
from .summary import Summary as Summary
