"""Imported first by the process that local workers are forked from, which has no other hook."""

import sys

from hca_flows.runtime.services.environment import collect_garbage_less_often

if "multiprocessing.forkserver import main" in sys.orig_argv[-1]:
    collect_garbage_less_often()
