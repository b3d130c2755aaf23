from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from multiscaledet import load_dataset
from multiscaledet.evaluation.intervals import differences
from multiscaledet.evaluation.resampling import image_weights, resampled_metrics
from multiscaledet.evaluation.scoring import Scoring
from multiscaledet.evaluation.summary import HEADLINE_KEYS


@pytest.mark.parametrize("label_format", ["coco", "voc"])
def test_the_fast_bootstrap_equals_scoring_each_resample(label_format, write_coco):
    rng = np.random.default_rng(1)
    boxes = np.hstack([rng.uniform(0, 250, (70, 2)), rng.uniform(10, 140, (70, 1)) * rng.uniform(0.8, 1, (70, 2))])
    objects = [(n % 11, 3 if n > 1 else 7, box, int(n % 9 == 8)) for n, box in enumerate(boxes.tolist())]
    dataset = replace(load_dataset(write_coco(objects, range(12)), require_images=False), format=label_format)
    records = dataset.splits["val"]
    picked = np.r_[0:2, rng.integers(70, size=148)]
    corners = records.boxes[picked] + rng.normal(0, 4, (150, 4))
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2])
    rows = np.column_stack([records.box_images[picked], records.classes[picked], rng.random(150), corners])

    weights = image_weights(len(records), resamples=25)
    fast = resampled_metrics(Scoring(dataset, "val", rows), weights)
    assert np.isnan(fast["AP dog"]).any() and (weights.sum(axis=0) == 12).all()
    for column, counts in enumerate(weights.T.astype(int)):
        drawn = np.repeat(np.arange(12), counts)
        copies = [np.insert(rows[rows[:, 0] == image, 1:], 0, place, axis=1) for place, image in enumerate(drawn)]
        naive = Scoring(replace(dataset, splits={"val": records.select(drawn)}), "val", np.vstack(copies)).results
        expected = {key: naive[key] for key in HEADLINE_KEYS} | {"AP dog": naive["per_class"]["dog"]["AP"]}
        expected = {key: np.nan if value is None else value for key, value in expected.items()}
        assert {key: fast[key][column] for key in expected} == pytest.approx(expected, abs=1e-4, nan_ok=True)


def runs(values, noise=0.0):
    return {seed: {"AP": value + np.r_[0, np.zeros(200) + noise]} for seed, value in enumerate(values)}


def test_with_no_noise_from_images_it_is_students_interval():
    ours, base = [31.0, 33.5, 32.0], [30.0, 31.0, 31.5, 29.0]
    paired = differences(runs(ours), runs(base[:3]))["AP"]
    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(ours, base[:3]).confidence_interval())
    unpaired = differences(runs(ours), runs(base))["AP"]
    assert (unpaired.low, unpaired.high) == pytest.approx(
        stats.ttest_ind(ours, base, equal_var=False).confidence_interval()
    )


def test_noise_that_both_runs_share_cancels():
    noise = np.random.default_rng(0).normal(0, 5, 200)
    difference = differences(runs([32.0], noise), runs([30.0], noise))["AP"]
    assert (str(difference), difference.covers_seeds) == ("+2.0 [+2.0, +2.0]", False)


@pytest.mark.parametrize(("seed_spread", "image_spread"), [(1, 0.2), (1, 1), (0.2, 1)])
def test_the_interval_covers_the_true_difference(seed_spread, image_spread):
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(400):
        ours = runs(rng.normal(rng.normal(0, image_spread), seed_spread, 3), rng.normal(0, image_spread, 200))
        covered += not differences(ours, runs(np.zeros(3)))["AP"].excludes_zero
    assert 0.9 < covered / 400 < 0.99
