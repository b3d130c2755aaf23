"""Which pictures are copies of each other, and which show the same scene, judged by their fingerprints.

A picture's look is the pattern of its thumbnail's locally bright and dark places, as a vector of length 1. The
similarity of two pictures is the product of their looks, in the best of the eight mirrored and turned positions,
with either picture whole or with its border cut off.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .fingerprints import SIDE

# The least similarity. Simple pictures, such as a few objects on a plain background, often agree by chance.
SAME_SCENE = (0.72, 0.95)  # for detailed and for simple pictures
SAME_PHOTO = (0.85, 0.975)
_SAME_BACKGROUND = 0.6
_SAME_FRAME = 0.995  # what resizing and re-encoding leave
LARGEST_GROUP = 0.25  # of all pictures; a larger group is the data set's own background, or its one long video
# Under a fixed camera all pictures are similar. Two of them then count as alike only if their difference is at most
# this share of the usual one.
_SCENE_SHARE, _PHOTO_SHARE = 0.15, 0.05
MOST_COPIES = 12  # more look-alikes than this are a scene that the camera kept seeing, and not one photo
_SAMPLE = 128
_CROP = 0.9  # of each side
_BLOCK = 2**23  # similarities computed at once

_cells = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
_POSITIONS = [np.rot90(grid, turns).ravel() for grid in (_cells, _cells[::-1]) for turns in range(4)]
_BLUR = np.exp(-(np.subtract.outer(range(SIDE), range(SIDE)) ** 2) / 2).astype(np.float32)
_BLUR /= _BLUR.sum(1, keepdims=True)
_middle = (SIDE - 1) / 2
_ZOOM = np.sinc(np.subtract.outer((np.arange(SIDE) - _middle) * _CROP + _middle, range(SIDE))).astype(np.float32)
_ZOOM /= _ZOOM.sum(1, keepdims=True)


@dataclass(frozen=True)
class Looks:
    vectors: np.ndarray  # (N, 256) float32; zero for a blank picture
    cropped: np.ndarray  # (N, 256) the looks of the pictures' middles; zero for a simple picture
    least: np.ndarray  # (N,) the similarity that another picture must reach to be like this one

    @classmethod
    def of(cls, fingerprints: np.ndarray, thresholds: tuple[float, float]) -> "Looks":
        vectors, cropped = np.empty((2, len(fingerprints), SIDE * SIDE), np.float32)
        simple = np.empty(len(fingerprints), bool)
        for start in range(0, len(fingerprints), 4096):
            rows = slice(start, start + 4096)
            grey = fingerprints["thumbnail"][rows].astype(np.float32)
            look = _look(grey)
            plain = (np.abs(grey - np.median(grey, (1, 2), keepdims=True)) < 4).mean((1, 2)) > 0.5
            striped = np.maximum(*((look * np.roll(look, 2, axis)).sum((1, 2)) for axis in (1, 2))) > 0.7
            simple[rows] = plain | striped
            vectors[rows] = look.reshape(len(grey), -1)
            cropped[rows] = _look(_ZOOM @ grey @ _ZOOM.T).reshape(len(grey), -1) * ~simple[rows, None]
        return cls(vectors, cropped, np.array(thresholds, np.float32)[simple.astype(int)])

    def __len__(self) -> int:
        return len(self.least)

    def __getitem__(self, rows: np.ndarray) -> "Looks":
        return Looks(self.vectors[rows], self.cropped[rows], self.least[rows])

    def similarities(self, others: "Looks") -> np.ndarray:
        """(len(self), len(others))"""
        best = np.zeros((len(self), len(others)), np.float32)
        pairs = (self.vectors, others.vectors), (self.cropped, others.vectors), (self.vectors, others.cropped)
        for (ours, theirs), position in itertools.product(pairs, _POSITIONS):
            np.maximum(best, ours[:, position] @ theirs.T, out=best)
        return best

    def compare(self, others: "Looks") -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each picture that has look-alikes among `others`: its index, theirs, and the similarities."""
        step = max(_BLOCK // max(len(others), 1), 1)
        for start in range(0, len(self), step):
            block = self[np.arange(start, min(start + step, len(self)))]
            similar = block.similarities(others)
            alike = (similar >= others.least) & (similar >= block.least[:, None])
            for row in np.flatnonzero(alike.any(1)).tolist():
                yield start + row, np.flatnonzero(alike[row]), similar[row, alike[row]]

    def near(self, others: "Looks") -> np.ndarray:
        """(N,) whether each picture has a look-alike among `others`."""
        found = np.zeros(len(self), bool)
        found[[row for row, _, _ in self.compare(others)]] = True
        return found

    def stricter(self) -> "Looks":
        """The same pictures, judged against how much they usually differ. For pictures that all share a scene."""
        sample = self[np.arange(min(len(self), _SAMPLE))]
        usual = np.median(sample.similarities(sample)[np.triu_indices(len(sample), 1)])
        return replace(self, least=np.maximum(self.least, 1 - _SCENE_SHARE * (1 - usual)))

    def is_sequence(self) -> bool:
        """Whether the pictures lie in a row, as video frames do: each is among the two nearest of its two nearest."""

        def two_nearest(rows: np.ndarray) -> np.ndarray:
            similar = self[rows].similarities(self)
            similar[np.arange(len(rows)), rows] = -1
            return np.argpartition(-similar, 1)[:, :2]

        if len(self) <= MOST_COPIES:
            return False
        rows = np.arange(min(len(self), _SAMPLE // 2))
        theirs = two_nearest(two_nearest(rows).ravel()).reshape(len(rows), 2, 2)
        return bool((theirs == rows[:, None, None]).any(2).mean() >= 0.85)  # scattered pictures give under 0.75

    def groups_around(self, seeds: np.ndarray) -> list[np.ndarray]:
        """The groups that hold any of the `seeds` (a mask). Look-alikes are in one group, and so are theirs."""
        labels, reached, waiting = np.arange(len(self)), seeds.copy(), np.ones(len(self), bool)
        while len(rows := np.flatnonzero(reached & waiting)[:1024]):
            one_group = (labels[rows] == labels[rows[0]]).all()  # then its known members need no second look
            columns = np.flatnonzero(waiting & (labels != labels[rows[0]]) if one_group else waiting)
            for row, alike, _ in self[rows].compare(self[columns]):
                reached[columns[alike]] = True
                if len(joined := np.union1d(labels[columns[alike]], labels[rows[row]])) > 1:
                    labels[np.isin(labels, joined)] = joined[0]
            waiting[rows] = False
        members = np.flatnonzero(reached)
        members = members[np.argsort(labels[members], kind="stable")]
        return np.split(members, np.flatnonzero(np.diff(labels[members])) + 1) if len(members) else []


def _look(grey: np.ndarray) -> np.ndarray:
    detail = _unit(grey - _BLUR @ grey @ _BLUR.T)
    # Flattening strong contrasts keeps one bright object or a caption from outweighing the rest.
    return _unit(detail / (np.abs(detail) + 1 / SIDE))


def _unit(grids: np.ndarray) -> np.ndarray:
    return grids / (np.sqrt((grids**2).sum((1, 2), keepdims=True)) + 1e-9)


def find_copies(fingerprints: np.ndarray, originals: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """(N,) whether each image is a copy of one of the originals that `counted` (a mask) picks.

    A copy may be resized, re-encoded, mirrored, turned or lightly edited. All originals help to tell a fixed camera.
    """
    found = np.isin(fingerprints["digest"], originals["digest"][counted])
    if len(fingerprints) and counted.any():
        looks, known = Looks.of(fingerprints, SAME_PHOTO), Looks.of(originals, SAME_PHOTO)
        loose = (replace(side, least=np.full(len(side), _SAME_BACKGROUND)) for side in (looks, known))
        for row, columns, similar in Looks.compare(*loose):
            least = np.maximum(looks.least[row], known.least[columns])
            if len(columns) > min(MOST_COPIES, max(len(originals) / 2, 2)):
                strict = 1 - _PHOTO_SHARE * (1 - np.median(similar))
                is_clip = len(columns) <= LARGEST_GROUP * len(originals)  # one scene of many, not the background
                least = np.maximum(least, min(strict, _SAME_FRAME) if is_clip else strict)
            found[row] |= counted[columns[similar >= least]].any()
    return found


def look_draws(fingerprints: np.ndarray) -> np.ndarray:
    """(N,) a number from 0 to 1 for each picture: as if random, yet almost the same for a copy.

    It is the fraction of a weighted sum of the thumbnail, with smooth weights that mirroring and turning keep.
    """
    waves = np.cos(2 * np.pi * np.arange(4)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
    mix = np.array([[0, 1, -2, 2], [1, 2, 3, -2], [-2, 3, -3, 2], [2, -2, 2, 3]])
    weights = (waves.T @ mix @ waves).ravel()
    grey = fingerprints["thumbnail"].reshape(len(fingerprints), -1)
    spread = grey.std(1, dtype=np.float32)
    sums = np.einsum("ij,j->i", grey, weights / np.linalg.norm(weights)) / np.maximum(spread, 1e-6)
    return np.where(spread > 0, (2 * sums + 0.5) % 1, digest_draws(fingerprints))


def digest_draws(fingerprints: np.ndarray) -> np.ndarray:
    """(N,) a number from 0 to 1 that any change of a picture changes."""
    return (fingerprints["digest"] % 2**32) / 2**32
