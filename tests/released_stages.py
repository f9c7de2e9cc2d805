"""Each built-in stage and decoder on fixed inputs, against the outputs that it gave when released.

Run as a script (``make lock``), this records today's code as released. A function keeps its version
if its outputs are the same, and gets the next one if they are not.
"""

import io
import json
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import skimage.data
from PIL import Image

from hca_core.methods import configure, method_paths
from hca_core.metrics.ground_truth import AlignmentSettings, aligned, ground_truth
from hca_core.metrics.mask_conventions import Convention
from hca_core.metrics.scores import scores
from hca_core.postprocess import exports, objects
from hca_core.postprocess.confidence import agreement_of
from hca_core.priors.training import cropped_view, target
from hca_core.resizing import resize
from hca_core.stage import IMAGE, MASK, OPAQUE, ORIENTATION, RGBA, Source, walk
from hca_flows.plan.code import LOCK_FILE, released
from hca_flows.plan.decoders import DECODERS
from hca_flows.plan.fingerprint import fingerprint

REFERENCE = Path(__file__).parent / "fixtures/stage-outputs.npz"
MAP = Source("map", "map")
SMALL = {
    "grid.pixels": 6000,
    "finish.pixels": 6000,
    "features.patches": 64,
    "zoom.patches": 64,
    "features.side": 64,
    "features.max_grid": 8,
    "features.precision": "float32",
}


def sample_files():
    """The files that each kind of decoder is given."""
    photo = resize(skimage.data.astronaut()[:384], (48, 64))
    labels = (photo[..., 0] > 180).astype(np.uint8) * 3
    turned = Image.Exif()
    turned[0x0112] = 6
    pillow_heif.register_heif_opener()

    def saved(array, kind="PNG", **options):
        Image.fromarray(array).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    photos = [
        saved(photo),
        saved(photo, exif=turned),
        saved(np.dstack([photo, labels * 85])),
        imagecodecs.png_encode(photo.astype(np.uint16) << 4),
        saved(
            photo, "HEIF", quality=-1, chroma=444, color_primaries=12, transfer_characteristics=13
        ),
    ]
    greys = [saved(labels), saved(photo[..., 0]), saved(photo[..., 0] * np.uint16(257))]
    return {"image": photos, "rgba": photos, "orientation": photos, "mask": greys, "map": greys[1:]}


def graphs():
    """Between them they use every built-in stage."""
    for name in sorted(method_paths()):
        method = configure(name, quality="best" if name == "hca-self" else "balanced")
        sections = dict(method)
        fitting = {
            k: v
            for k, v in SMALL.items()
            if hasattr(sections.get(k.split(".")[0]), k.split(".")[1])
        }
        method = method.updated(fitting)
        yield name, method.graph()
        if name == "hca-dino":
            yield "refine", method.refine(MAP)
        if name == "bsca":
            saliency, working, confidence = method.graph(), method.working(), method.confidence()
    both = {"image": IMAGE, "saliency": saliency}
    truth = ground_truth(Convention(), mask=MASK)
    mask = aligned(AlignmentSettings(), prediction=saliency, truth=truth, orientation=ORIENTATION)
    yield from {
        "confidence": confidence,
        "agreement": agreement_of([saliency, MAP]),
        "scores": scores(prediction=saliency, mask=mask),
        "binary": exports.binary_mask(saliency=saliency),
        "cutout": exports.cutout(**both, rgba=RGBA),
        "overlay": exports.overlay(**both),
        "crop": exports.crop(exports.CropSettings(), **both),
        "boxes": exports.draw_boxes(image=IMAGE, boxes=objects.boxes(saliency=saliency)),
        "instances": objects.instances(saliency=saliency),
        "model": configure("tiny_networks:untrained", {"model.size": 32}).graph(),
        "measures": objects.measures(saliency=saliency),
        "view": cropped_view(working=working),
        "target": target(teacher=saliency, cropped_like=working),
    }.items()


def compute(reference):
    """(function, name, output) for each call.

    A stage is given its inputs' reference outputs, so that a change shows only where it is made.
    """
    values, seen = {}, set()

    def reported(function, name, output, given):
        expected = reference.get(name)
        values.setdefault(
            given, expected if expected is not None and agree(output, expected) else output
        )
        return function, name, output

    for kind, contents in sample_files().items():
        for number, content in enumerate(contents):
            output = DECODERS[kind](content)
            yield reported(DECODERS[kind], f"{kind} {number}", output, kind)
    values |= {source: values[source.kind] for source in (IMAGE, MASK, MAP, ORIENTATION)}
    values[RGBA] = OPAQUE
    for graph, last in graphs():
        for position, node in enumerate(walk(last)):
            if node not in seen:
                seen.add(node)
                (output,) = node.compute([[values[parent] for parent in node.parents]], "cpu")
                name = f"{graph} {position} {node.stage.function.__name__}"
                yield reported(node.stage.function, name, output, node)


def agree(output, expected):
    """Up to the rounding of another CPU or library, which may flip a few values altogether."""
    if isinstance(output, dict) or isinstance(expected, dict):
        same_names = isinstance(expected, type(output)) and output.keys() == expected.keys()
        return same_names and all(agree(output[name], expected[name]) for name in output)
    if (output.shape, output.dtype) != (expected.shape, expected.dtype):
        return False
    if not output.size:
        return True
    errors, scale = np.abs(output.astype(float) - expected), np.abs(expected.astype(float)).max()
    if output.dtype.kind == "f":
        return errors.max() <= 1e-3 * scale
    return (errors > 1).mean() <= 0.002 and (errors > 0).mean() <= 0.02


def read_reference():
    outputs = {}
    for key, array in np.load(REFERENCE).items() if REFERENCE.exists() else ():
        name, _, part = key.partition(":")
        outputs[name] = {**outputs.get(name, {}), part: array} if part else array
    return outputs


def changed_functions(calls, reference):
    return {
        function.__name__
        for function, name, output in calls
        if name not in reference or not agree(output, reference[name])
    }


def lock():
    reference = read_reference()
    calls = list(compute(reference))
    changed, entries, arrays = changed_functions(calls, reference), {}, {}
    for function, name, output in calls:
        found, before = fingerprint(function), released().get(function.__name__, {"version": 0})
        entries[function.__name__] = {
            "version": before["version"] + (function.__name__ in changed),
            "fingerprint": found.digest,
            "modules": sorted(found.modules.values()),
        }
        kept = output if function.__name__ in changed else reference[name]
        arrays |= (
            {f"{name}:{k}": v for k, v in kept.items()} if isinstance(kept, dict) else {name: kept}
        )
    lines = (f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
    LOCK_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if changed:
        np.savez_compressed(REFERENCE, **arrays)
    print(f"New versions, for the changelog: {', '.join(sorted(changed)) or 'none'}")


if __name__ == "__main__":
    lock()
