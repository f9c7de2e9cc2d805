"""What a stage gives."""

import numpy as np

Arrays = dict[str, np.ndarray]
Result = np.ndarray | Arrays


def dequantise(features: Arrays, name: str) -> np.ndarray:
    """One 8-bit layer of a ``features`` result, as float32."""
    low, step = features[f"{name}_range"]
    return features[name] * step + low


def expanded(result: Result) -> Result:
    """With all 8-bit layers turned back into numbers."""
    if not isinstance(result, dict):
        return result
    ranges = {f"{name}_range" for name in result}
    return {
        name: dequantise(result, name) if f"{name}_range" in result else array
        for name, array in result.items()
        if name not in ranges
    }


def read_only(result: Result, copy: bool = False) -> Result:
    """The same values, which cannot be changed through what is returned."""
    if isinstance(result, dict):
        return {name: np.asarray(read_only(array, copy)) for name, array in result.items()}
    view = np.array(result, copy=copy or None).view()
    view.flags.writeable = False
    return view
