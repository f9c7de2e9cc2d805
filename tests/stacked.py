"""Importing this makes a process stack photos on its CPU, as it would on a GPU."""

from hca_core import stacks
from hca_core.method import Method
from hca_core.stage import IMAGE, stage

stacks.STACK_SIZES["cpu"] = 3
REFUSED_WIDTH = 93


@stage("count", batched=True)
def count_mates(image, device):
    """A map whose grey level says how many photos the call had."""
    if any(each.shape[1] == REFUSED_WIDTH for each in image):
        raise ValueError("too wide")
    return [each[..., 0] * 0 + len(image) for each in image]


class Counting(Method):
    def graph(self):
        return count_mates(image=IMAGE)
