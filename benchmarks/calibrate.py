"""Fit the estimates of IoU on the tuning sets, and write hca_core/postprocess/calibrations.json.

python benchmarks/calibrate.py DATA [hca-self hca-dino hca-sam]

This is the only step that looks at masks. It changes no map. Run `make lock` afterwards.
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares, minimize
from scipy.stats import spearmanr

from accuracy import TUNED_ON
from hca_core.postprocess.assessment import CALIBRATIONS, Calibration
from hca_flows import run
from hca_storage import open_store

SHRINKING = 0.003
FOLDS = 5


def examples(data: Path, method: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each tuning set, the logarithms of each photo's signs, and its IoU."""
    found = []
    for name, (photos, masks, every) in TUNED_ON.items():
        tuning = sorted((data / name / photos).iterdir())[::every]
        run(tuning, masks=data / name / masks, method=method, quiet=True)
        store = open_store()
        signs, table = store.dataset("assessment").signs.values, store.table()
        found.append((signs[table.has_subject], table.iou[table.has_subject].to_numpy()))
    return found


def fitted(names: list[str], signs: np.ndarray, ious: np.ndarray) -> Calibration:
    """First the powers, robustly and in log-odds. Then the scale that makes the mean right."""
    mean, deviation = signs.mean(axis=0), signs.std(axis=0)
    inputs = np.column_stack([(signs - mean) / deviation, np.ones(len(signs))])
    wanted = np.log((1.01 - ious) / (ious + 0.1))

    def loss(flat: np.ndarray) -> float:
        weights = flat.reshape(-1, 2)
        misses = np.logaddexp(*(inputs @ weights).T) - wanted
        return np.hypot(misses, 0.3).mean() + SHRINKING * (weights[:-1] ** 2).sum()

    starts = np.random.default_rng(0).normal(0, 0.1, (3, 2 * inputs.shape[1]))
    weights = min((minimize(loss, s) for s in starts), key=lambda fit: fit.fun).x.reshape(-1, 2)
    powers = weights[:-1] / deviation[:, None]

    def scaled(shift: float, slope: float) -> Calibration:
        factors = np.exp(weights[-1] - mean @ powers + shift)
        return Calibration(
            powers=dict(zip(names, powers.round(4).tolist(), strict=True)),
            factors=factors.tolist(),
            slope=slope,
        )

    return scaled(*least_squares(lambda x: scaled(*x).iou(signs) - ious, [0, 1]).x)


if __name__ == "__main__":
    calibrations = json.loads(CALIBRATIONS.read_text())
    for method in sys.argv[2:] or list(calibrations):
        names = list(calibrations[method]["powers"])
        sets = examples(Path(sys.argv[1]).absolute(), method)
        signs, ious = map(np.concatenate, zip(*sets, strict=True))
        guesses, folds = np.zeros(len(ious)), np.arange(len(ious)) % FOLDS
        for left_out in (folds == fold for fold in range(FOLDS)):
            guesses[left_out] = fitted(names, signs[~left_out], ious[~left_out]).iou(
                signs[left_out]
            )
        for name, rows in zip(
            TUNED_ON, np.split(np.arange(len(ious)), [len(sets[0][1])]), strict=True
        ):
            rank = spearmanr(guesses[rows], ious[rows])[0]
            print(f"{method} on {name}, cross-validated: rank correlation {rank:.3f}")
        calibrations[method] = fitted(names, signs, ious).model_dump()
    lines = (f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in calibrations.items())
    CALIBRATIONS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
