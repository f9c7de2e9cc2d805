"""The colour error on the rims of cut-outs, for ECSSD's subjects pasted over green.

python benchmarks/rims.py ECSSD [FIRST]

The photos are every 20th from number FIRST. The default, 1, leaves out the tuning set.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from hca_flows import run

GREEN = np.array([0, 200, 0])
RIM = np.ones((9, 9))


def pasted(photo: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The picture, and the subject's alpha. A mask's last pixels are often the old background."""
    alpha = cv2.GaussianBlur(cv2.erode(mask, np.ones((3, 3))) / 255, (0, 0), 0.8)
    mixed = alpha[..., None] * photo + (1 - alpha[..., None]) * GREEN
    return mixed.round().astype(np.uint8), alpha


def rim_error(
    colours: np.ndarray, opacity: np.ndarray, photo: np.ndarray, alpha: np.ndarray
) -> float:
    """The mean distance from the subject's own colour near its outline, as far as it is visible."""
    rim = cv2.morphologyEx((alpha > 0.5).view(np.uint8), cv2.MORPH_GRADIENT, RIM) > 0
    # Past the outline the subject has no colour of its own, so that of its nearest pixel counts.
    _, nearest = cv2.distanceTransformWithLabels(
        (alpha < 0.05).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    errors = np.linalg.norm(colours - photo[alpha >= 0.05][nearest - 1].astype(float), axis=2)
    return float(np.average(errors[rim], weights=opacity[rim] + 1e-9))


if __name__ == "__main__":
    ecssd, first, subjects = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1, {}
    Path(f"green{first}").mkdir(exist_ok=True)
    for path in sorted((ecssd / "images").iterdir())[first::20]:
        photo = cv2.imread(str(path))[..., ::-1]
        picture, alpha = pasted(photo, cv2.imread(f"{ecssd}/ground_truth_mask/{path.stem}.png", 0))
        Image.fromarray(picture).save(f"green{first}/{path.stem}.png")
        subjects[path.stem] = photo, alpha, picture
    for method in "hca-self", "hca-sam":
        run(
            f"green{first}", out := f"{method}{first}", method=method, export=["cutout"], quiet=True
        )
        ours, plain = [], []
        for name, (photo, alpha, picture) in subjects.items():
            layer, grey = (
                np.array(Image.open(f"{each}/{name}.png")) for each in (f"{out}/cutouts", out)
            )
            ours.append(rim_error(layer[..., :3], layer[..., 3], photo, alpha))
            plain.append(rim_error(picture, np.interp(grey, [40, 215], [0, 255]), photo, alpha))
        print(f"{method}: {np.mean(ours):.1f}; the map as alpha, as in 0.2.0: {np.mean(plain):.1f}")
