"""Each built-in stage and decoder on fixed inputs, against the outputs that it gave when released.

Run as a script (``make lock``), this records today's code as released. A function keeps its version
if its outputs are the same, and gets the next one if they are not.
"""

import io
import json
from dataclasses import replace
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
from hca_core.postprocess import cutouts, exports, objects
from hca_core.postprocess.confidence import agreement_of
from hca_core.priors.views import cropped_view, pasted_view, target
from hca_core.resizing import resize
from hca_core.stage import IMAGE, MASK, NO_PROMPTS, OPAQUE, ORIENTATION, PROMPTS, RGBA, Source, walk
from hca_flows.plan.code import LOCK_FILE, released
from hca_flows.plan.decoders import DECODERS
from hca_flows.plan.fingerprint import fingerprint
from hca_storage.files.hashing import digest

REFERENCE = Path(__file__).parent / "fixtures/stage-outputs.npz"
MAP, UNPROMPTED = Source("map", "map"), Source("none", "prompts")
SMALL = {
    "grid.pixels": 6000,
    "finish.pixels": 6000,
    "features.patches": 64,
    "zoom.patches": 64,
    "features.side": 64,
    "features.max_grid": 8,
    "features.precision": "float32",
    "sam.side": 128,
    "sam.precision": "float32",
    "edges.pixels": 6000,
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
    return {
        "image": photos,
        "rgba": photos,
        "orientation": photos,
        "mask": greys,
        "map": greys[1:],
        "prompts": [b"[[0, -1, 4, 2, 46, 48], [0, 0, 5, 5, 5, 5]]"],
    }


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
        yield method.graph()
        if name == "hca-dino":
            yield from [method.refine(MAP), method.confidence()]
        if name == "hca-sam":
            drawn = next(node for node in walk(method.graph()) if node.stage.name == "outline")
            yield replace(drawn, inputs={**drawn.inputs, "prompts": UNPROMPTED})
            yield objects.instances(saliency=method.graph(), assessed=method.assessment())
        if name == "bsca":
            saliency, working, confidence = method.graph(), method.working(), method.confidence()
    both = {"image": IMAGE, "saliency": saliency}
    truth = ground_truth(Convention(), mask=MASK)
    mask = aligned(AlignmentSettings(), prediction=saliency, truth=truth, orientation=ORIENTATION)
    yield from [
        confidence,
        agreement_of([saliency, MAP]),
        scores(prediction=saliency, mask=mask),
        exports.binary_mask(saliency=saliency),
        cutouts.cutout(cutouts.CutoutSettings(), **both, rgba=RGBA),
        exports.overlay(**both),
        exports.preview(image=IMAGE),
        exports.crop(exports.CropSettings(), **both),
        exports.draw_boxes(image=IMAGE, boxes=objects.boxes(saliency=saliency)),
        objects.instances(saliency=saliency),
        objects.measures(saliency=saliency),
        configure("tiny_networks:untrained", {"model.size": 32}).graph(),
        target(teacher=saliency, view=cropped_view(working=working)),
        target(teacher=saliency, view=pasted_view(working=working, teacher=saliency)),
    ]


def compute(reference, renewing=False):
    """(function, name, output) for each call, which is named by its settings and inputs.

    A stage is given its inputs' reference outputs, so that a change shows only where it is made.
    When ``renewing`` the reference, it is given the new ones of those that have changed.
    """
    values, names = {}, {}

    def reported(function, name, output, given):
        is_kept = name in reference and (not renewing or agree(output, reference[name]))
        values.setdefault(given, reference[name] if is_kept else output)
        return function, name, reference[name] if is_kept and renewing else output

    for kind, contents in sample_files().items():
        for number, content in enumerate(contents):
            output = DECODERS[kind](content)
            yield reported(DECODERS[kind], f"{kind} {number}", output, kind)
    values |= {source: values[source.kind] for source in (IMAGE, MASK, MAP, ORIENTATION, PROMPTS)}
    values |= {RGBA: OPAQUE, UNPROMPTED: NO_PROMPTS}
    for node in walk(*graphs()):
        settings = node.settings and node.settings.model_dump_json(exclude={"builder", "weights"})
        given = [names.get(parent, parent) for parent in node.parents]
        name = names[node] = f"{node.stage.function.__name__} {digest(f'{settings} {given}')[:8]}"
        (output,) = node.compute([[values[parent] for parent in node.parents]], "cpu")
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
    """Those that give other outputs, or that were edited and have no call left to compare."""
    compared = {function for function, name, _ in calls if name in reference}
    edited = {
        function
        for function, _, _ in calls
        if fingerprint(function).digest != released().get(function.__name__, {}).get("fingerprint")
    }
    differing = {
        function
        for function, name, output in calls
        if name in reference and not agree(output, reference[name])
    }
    return {function.__name__ for function in differing | (edited - compared)}


def lock():
    reference = read_reference()
    calls = list(compute(reference))
    changed, entries = changed_functions(calls, reference), {}
    for function in {function for function, _, _ in calls}:
        found, before = fingerprint(function), released().get(function.__name__, {"version": 0})
        entries[function.__name__] = {
            "version": before["version"] + (function.__name__ in changed),
            "fingerprint": found.digest,
            "modules": sorted(found.modules.values()),
        }
    lines = (f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
    LOCK_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if changed or reference.keys() != {name for _, name, _ in calls}:
        arrays = {}
        for _, name, output in compute(reference, renewing=True):
            parts = output if isinstance(output, dict) else {"": output}
            arrays |= {f"{name}:{part}": array for part, array in parts.items()}
        np.savez_compressed(REFERENCE, **arrays)
    print(f"New versions, for the changelog: {', '.join(sorted(changed)) or 'none'}")


if __name__ == "__main__":
    lock()
