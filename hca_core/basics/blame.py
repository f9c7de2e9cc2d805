"""Where in a user's code an error arose."""

import traceback


def place_of(error: BaseException, module: str) -> str:
    """The last line that ran in ``module``'s package, such as `` (/code/mine.py, line 12)``."""
    package = module.partition(".")[0]
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] == package != "hca_core"
    ]
    return places[-1] if places else ""
