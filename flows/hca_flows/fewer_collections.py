"""Import this first in a process of ours, and never in a user's.

Importing torch or Prefect makes a million lasting objects, and at its default pace the garbage
collector spends a fifth of that time going over them.
"""

import gc

gc.set_threshold(20_000)
