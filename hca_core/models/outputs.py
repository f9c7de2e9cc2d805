"""Which of a network's outputs is the map, and whether it is logits or probabilities."""

from collections.abc import Iterator, Mapping
from typing import Any

from hca_core.settings import SettingsError

ROUNDING = 1e-3

Outputs = dict[str, Any]  # tensors, in order, by names such as "0.2" or "logits"


def named_outputs(nested: Any) -> Outputs:
    def walk(value: Any, name: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping | list | tuple):
            for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from walk(each, f"{name}.{key}".lstrip("."))
        elif hasattr(value, "ndim"):
            yield name or "0", value

    return dict(walk(nested, ""))


def as_maps(tensor: Any) -> Any | None:
    """(images, rows, columns), or None if it is not one channel on a grid."""
    if tensor.ndim == 4 and 1 in (tensor.shape[1], tensor.shape[3]):
        tensor = tensor[:, 0] if tensor.shape[1] == 1 else tensor[..., 0]
    return tensor.float() if tensor.ndim == 3 and min(tensor.shape[1:]) > 1 else None


def choose_output(outputs: Outputs, stated: int | str) -> str:
    """By default the largest map: U²-Net's and IS-Net's first, and BiRefNet's last."""
    maps = {name: found for name, each in outputs.items() if (found := as_maps(each)) is not None}
    if stated == "auto" and maps:
        return max(maps, key=lambda name: maps[name][0].numel())
    names = list(outputs)
    name = (
        names[stated] if isinstance(stated, int) and -len(names) <= stated < len(names) else stated
    )
    if name not in maps:
        shapes = ", ".join(
            f"{n} ({name}) is {tuple(outputs[name].shape)}" for n, name in enumerate(names)
        )
        raise SettingsError(
            f"model.output = {stated!r} names no map of one channel; output {shapes}"
        )
    return str(name)


def choose_activation(low: float, high: float, stated: str) -> str:
    """From the output's range on test inputs so extreme that logits would leave [0, 1]."""
    is_bounded, seen = are_probabilities(low, high), f"from {low:.3g} to {high:.3g}"
    if stated == "sigmoid" and is_bounded and high - low > 0.5:
        raise SettingsError(
            f"model.activation = 'sigmoid', but the model's output is already {seen}"
        )
    if stated != "auto":
        return stated
    is_like_tanh = -1 <= low < -0.9 and 0.9 < high <= 1
    if not is_bounded and (low >= 0 or is_like_tanh):
        raise SettingsError(
            f"the model's output, {seen}, is neither clearly logits nor probabilities; "
            "set model.activation = 'sigmoid' if it is logits"
        )
    return "none" if is_bounded else "sigmoid"


def are_probabilities(low: float, high: float) -> bool:
    return low >= -ROUNDING and high <= 1 + ROUNDING
