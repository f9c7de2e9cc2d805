"""The baselines: plain scripts in one process, in float32, with the libraries' defaults.

python benchmarks/plain.py SCRIPT ARGUMENTS...
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

DINO, SAM = "vit_small_patch16_224.dino", "facebook/sam2.1-hiera-tiny"
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def scaled(values):
    return (values - values.min()) / (np.ptp(values) + 1e-12)


def tensor(photo, size):
    import torch

    pixels = (np.asarray(photo.resize(size)) / 255 - MEAN) / DEVIATION
    return torch.from_numpy(pixels).float().permute(2, 0, 1)[None]


def patch_grid(photo):
    aspect = photo.width / photo.height
    return round((400 * aspect) ** 0.5), round((400 / aspect) ** 0.5)


def cell_means(labels, grid):
    """Each pixel counts for the grid entry under it."""
    from scipy.sparse import coo_array

    rows, columns = (np.arange(n) * m // n for n, m in zip(labels.shape, grid.shape, strict=False))
    entries = (rows[:, None] * grid.shape[1] + columns).ravel()
    overlap = coo_array((np.ones(labels.size), (labels.ravel(), entries))).tocsr()
    return overlap @ grid.reshape(-1, grid.shape[2]) / overlap.sum(axis=1)[:, None]


def sca(labels, layers, prior, steps, sharpness):
    from scipy.spatial.distance import cdist

    linked = np.zeros((labels.max() + 1,) * 2, dtype=np.float32)
    linked[labels[1:], labels[:-1]] = linked[labels[:, 1:], labels[:, :-1]] = 1
    linked = np.maximum(linked, linked.T)
    linked = linked @ linked > 0
    border = np.unique(np.r_[labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    linked[np.ix_(border, border)] = True
    np.fill_diagonal(linked, False)
    means = [(cell_means(labels, grid), weight) for grid, weight in layers]
    distances = scaled(sum(weight * scaled(cdist(each, each)[linked]) for each, weight in means))
    impact = np.zeros(linked.shape)
    impact[linked] = np.exp(-sharpness * distances)
    coherence = 0.6 * scaled(1 / impact.max(axis=1)) + 0.2
    impact /= impact.sum(axis=1, keepdims=True)
    state = cell_means(labels, prior[..., None])[:, 0]
    for _ in range(steps):
        state = coherence * state + (1 - coherence) * (impact @ state)
    return scaled(state)[labels]


def cca(maps, steps):
    from scipy.ndimage import convolve
    from scipy.special import expit, logit
    from skimage.filters import threshold_otsu

    layers = (np.array(maps) + 0.001) / 1.002
    thresholds = logit(np.array([threshold_otsu(layer) for layer in layers]))[:, None, None]
    odds = logit(layers)
    for _ in range(steps):
        signs = np.sign(odds - thresholds)
        odds += 0.05 * (convolve(signs.sum(axis=0), [[0, 1, 0], [1, 1, 1], [0, 1, 0]]) - signs)
    return scaled(expit(odds).mean(axis=0))


def each_photo(folder, out, saliency):
    Path(out).mkdir()
    for path in sorted(Path(folder).iterdir()):
        result = saliency(Image.open(path).convert("RGB"))
        Image.fromarray(np.uint8(scaled(result) * 255)).save(Path(out, f"{path.stem}.png"))


def hca(folder, out):
    """The paper's steps: 500 × 500 padded by 100, and three scales."""
    import timm
    import torch
    from skimage.segmentation import slic

    torch.set_grad_enabled(False)
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).eval().features

    def saliency(photo):
        pool1 = vgg[:5](torch.nn.functional.pad(tensor(photo, (500, 500)), (100,) * 4))
        pool5 = vgg[5:](pool1)
        layers = [
            (grid[0, :, crop:-crop, crop:-crop].permute(1, 2, 0).numpy(), weight)
            for grid, crop, weight in ((pool1, 50, 0.375), (pool5, 3, 0.625))
        ]
        layers[0] = layers[0][0][::2, ::2], layers[0][1]  # no finer than the smallest photos
        prior = np.pad(np.full((8, 8), 0.5), 1, constant_values=0.001)
        scales = (slic(np.asarray(photo), n, 20, start_label=0) for n in (120, 160, 200))
        return cca([sca(labels, layers, prior, 20, 10) for labels in scales], 3)

    each_photo(folder, out, saliency)


def one_pass(path):
    import timm
    import torch

    model, photo = (
        timm.create_model(DINO, pretrained=True, dynamic_img_size=True).eval(),
        Image.open(path),
    )
    with torch.inference_mode():
        model(tensor(photo, tuple(16 * n for n in patch_grid(photo))))


def sam(folder, out):
    import torch
    from transformers import Sam2Model, Sam2Processor

    model, processor = (kind.from_pretrained(SAM) for kind in (Sam2Model, Sam2Processor))

    def saliency(photo):
        inputs = processor(images=photo, input_boxes=[[[40, 30, 240, 180]]], return_tensors="pt")
        with torch.inference_mode():
            found = model(**inputs)
        (masks,) = processor.post_process_masks(found.pred_masks, inputs["original_sizes"])
        return masks[0, found.iou_scores.argmax()].float().numpy()

    each_photo(folder, out, saliency)


def py_sod_metrics(maps, masks):
    """Print the metrics that both tools have."""
    import json

    import cv2
    import py_sod_metrics as sod

    kinds = sod.Fmeasure, sod.Emeasure, sod.Smeasure, sod.WeightedFmeasure, sod.MAE
    iou = sod.FmeasureV2(
        {"iou": sod.IOUHandler(with_dynamic=False, with_adaptive=False, with_binary=True)}
    )
    metrics = [iou, *(kind() for kind in kinds)]
    for mask in sorted(Path(masks).iterdir()):
        pair = [
            cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in (Path(maps, mask.name), mask)
        ]
        for metric in metrics:
            metric.step(*pair)
    found = {name: value for metric in metrics for name, value in metric.get_results().items()}
    names = {
        "max_f": found["fm"]["curve"].max(),
        "adaptive_f": found["fm"]["adp"],
        "mae": found["mae"],
    }
    names |= {"iou": found["iou"]["binary"], "s_measure": found["sm"], "weighted_f": found["wfm"]}
    print(json.dumps(names | {"max_e": found["em"]["curve"].max()}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
