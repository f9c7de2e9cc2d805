"""Loading a user's network from each format, as one kind of callable."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hca_core.basics.blame import place_of
from hca_core.basics.importing import module_of, resolve_reference
from hca_core.basics.phrases import needs_extra
from hca_core.weights import WeightsError

NESTED_UNDER = "state_dict", "model_state_dict", "model", "net"  # as training scripts save them
TRAINING_FLAGS = "training", "train"


class Network(NamedTuple):
    forward: Callable[[Any], Any]
    """From a float32 (images, 3, rows, columns) tensor to tensors, nested in any way."""
    shape: tuple[int | None, ...] = (None, 3, None, None)
    """Of its input, with None where that is free."""


@contextmanager
def loading(what: str, module: str = "") -> Iterator[None]:
    """Each library has errors of its own."""
    try:
        yield
    except (WeightsError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise WeightsError(f"{what}: {cause}{place_of(error, module)}") from error


def _onnx_libraries() -> tuple[Any, Any]:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise WeightsError(needs_extra("an ONNX model", "onnx")) from None
    return onnx, onnxruntime


def external_data(path: Path) -> list[Path]:
    """The files in which an ONNX model keeps its weights, as torch's exporter has it do."""
    onnx, _ = _onnx_libraries()

    def locations(message: Any) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            yield from (each.value for each in message.external_data if each.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if hasattr(value, "ListFields") else value:
                    yield from locations(each)

    with loading(f"{path} is not a whole ONNX model"):
        names = set(locations(onnx.load(path, "protobuf", load_external_data=False)))
    return [path.parent / name for name in sorted(names)]


def load_onnx(path: Path, device: str) -> Network:
    import torch

    _, runtime = _onnx_libraries()
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.startswith("cuda") and "CUDAExecutionProvider" in runtime.get_available_providers():
        providers.insert(
            0, ("CUDAExecutionProvider", {"device_id": torch.device(device).index or 0})
        )
    with loading(f"{path} is not a whole ONNX model"):
        session = runtime.InferenceSession(path, options, providers)
    given, names = session.get_inputs(), [each.name for each in session.get_outputs()]
    kinds = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
    if len(given) != 1 or len(given[0].shape) != 4 or given[0].type not in kinds:
        raise WeightsError(f"{path} must take one input: a batch of images, as floats")
    shape = [length if isinstance(length, int) else None for length in given[0].shape]
    is_channels_last = shape[3] == 3 and shape[1] != 3

    def forward(pixels: Any) -> Any:
        array = (pixels.permute(0, 2, 3, 1) if is_channels_last else pixels).cpu().numpy()
        outputs = session.run(None, {given[0].name: array.astype(kinds[given[0].type], "C")})
        return dict(zip(names, map(torch.as_tensor, outputs), strict=True))

    return Network(forward, (shape[0], 3, *shape[1:3]) if is_channels_last else tuple(shape))


def load_exported(path: Path, device: str) -> Network:
    import torch
    from torch.export.passes import move_to_device_pass

    logging.getLogger("torch.export").addFilter(_is_not_a_traceback)
    with (
        loading(f"{path} is not a whole exported program"),
        warnings.catch_warnings(action="ignore"),
    ):
        program = move_to_device_pass(torch.export.load(os.fspath(path)), device)
        module, wanted = program.module(), program.graph_signature.user_inputs
    given = [node.meta["val"] for node in program.graph.nodes if node.name in wanted]
    if len(wanted) != 1 or getattr(given[0], "ndim", 0) != 4 or not given[0].is_floating_point():
        raise WeightsError(f"{path} must take one input: a batch of images, as floats")
    if any(map(_is_training, program.graph.nodes)):
        raise WeightsError(f"{path} was exported in training mode; call eval() before exporting")
    shape = tuple(length if isinstance(length, int) else None for length in given[0].shape)
    return Network(lambda pixels: module(pixels.to(given[0].dtype)), shape)


def _is_not_a_traceback(record: logging.LogRecord) -> bool:
    """torch logs one for a damaged file, and then raises as well."""
    return not record.exc_info


def _is_training(node: Any) -> bool:
    """Dropout would make maps random, and batch normalisation would ignore what it has learnt."""
    schema = getattr(node.target, "_schema", None)
    given = (
        dict(zip((each.name for each in schema.arguments), node.args, strict=False))
        if schema
        else {}
    )
    is_flagged = any(given.get(flag) is True for flag in TRAINING_FLAGS)
    return is_flagged and given.get("p") != 0 and given.get("running_mean", True) is not None


def build(builder: str) -> Any:
    """Seeded, and without disturbing the caller's random numbers."""
    import torch

    with loading(f"{builder} failed", module_of(builder)), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = resolve_reference(builder)()
    if not isinstance(module, torch.nn.Module):
        raise WeightsError(f"{builder} must return an nn.Module, not {type(module).__name__}")
    return module


def load_built(builder: str, weights: Path, device: str) -> Network:
    module = build(builder)
    with loading(f"model.weights: {weights} is not a whole state dict of {builder}"):
        module.load_state_dict(_state_dict(weights, set(module.state_dict())))
    return Network(module.float().to(device).eval())


def _state_dict(path: Path, wanted: set[str]) -> Mapping[str, Any]:
    import safetensors.torch
    import torch

    if path.suffix == ".safetensors":
        saved: Any = safetensors.torch.load_file(path)
    else:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    saved = next((saved[k] for k in NESTED_UNDER if isinstance(saved.get(k), Mapping)), saved)
    # DataParallel, torch.compile and Lightning each put a word of their own before every name.
    while not wanted & saved.keys() and len({name.partition(".")[0] for name in saved}) == 1:
        if not all("." in name for name in saved):
            break
        saved = {name.partition(".")[2]: tensor for name, tensor in saved.items()}
    return saved
