"""Choosing validation images from a pool, in whole groups of look-alikes. docs/splits.md gives the rules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .look_alikes import LARGEST_GROUP, MOST_COPIES, SAME_SCENE, Looks, digest_draws, look_draws
from .memory import SeenImages, distinct

TRAIN, VAL, NEITHER = range(3)
_SHARE = 0.1
_MOST_IMAGES = 3000  # the share is halved until it expects no more than these
_LARGEST_VAL = 0.35
_SPARE_SEEDS = 64


class _Group(NamedTuple):
    members: np.ndarray
    looks: Looks  # of the members, with the thresholds that joined them
    draws: np.ndarray  # of the members; the first one's is the group's


def choose_sides(fingerprints: np.ndarray, labelled: np.ndarray, seen: SeenImages) -> np.ndarray:
    """(N,) TRAIN, VAL or NEITHER for each image. `labelled` marks those with a box. Val may come out empty."""
    pictures = distinct(fingerprints, seen.trained, seen.held_out)
    places = np.searchsorted(pictures["digest"], fingerprints["digest"])
    return _Deal(pictures, places, labelled, seen).sides()[places]


class _Deal:
    """Works on distinct pictures: the pool's, and the remembered ones, which may have been deleted since."""

    def __init__(self, pictures: np.ndarray, places: np.ndarray, labelled: np.ndarray, seen: SeenImages) -> None:
        self.pictures = pictures
        self.files = np.bincount(places, minlength=len(pictures))  # in the pool, for each picture
        self.labelled = np.bincount(places[labelled], minlength=len(pictures)) > 0
        self.trained = np.isin(pictures["digest"], seen.trained["digest"])
        self.held = np.isin(pictures["digest"], seen.held_out["digest"]) & ~self.trained
        self.share = _SHARE
        while self.share * np.count_nonzero(self.files) > _MOST_IMAGES:
            self.share /= 2
        self.fewest = int(self.share * self.files.sum() / 3)  # chance alone hardly ever gives fewer
        self.largest = max(LARGEST_GROUP * len(pictures), min(MOST_COPIES, len(pictures) - 1), 1)

    def sides(self) -> np.ndarray:
        sides = np.where(self.held, VAL, TRAIN)
        free = []  # groups that may go to either side
        everything = np.arange(len(self.pictures))
        for group in self._groups(_Group(everything, Looks.of(self.pictures, SAME_SCENE), look_draws(self.pictures))):
            members = group.members
            trained, held = self.trained[members], self.held[members]
            if held.any() and trained.any():
                self._guard(group, held, sides)
            elif held.any():
                sides[members] = VAL
            elif len(members) > max(self.largest, _LARGEST_VAL * len(self.pictures)):
                self._hold_out_stretch(group, sides)
            elif not trained.any():
                free.append(group)
        self._draw(sorted(free, key=lambda group: group.draws[0]), sides)
        return sides

    def _groups(self, whole: _Group) -> Iterator[_Group]:
        """The groups that might be held out. The rest train, and leaving them ungrouped saves most of the work."""
        seeds = (whole.draws < self.share) | self.held[whole.members]
        seeds[:_SPARE_SEEDS] = True  # a random sample, which meets any large group
        unseen = np.flatnonzero((self.labelled & ~self.trained)[whole.members])
        seeds[unseen[np.argsort(whole.draws[unseen])[: max(_SPARE_SEEDS, self.fewest)]]] = True  # for `_draw`
        for rows in whole.looks.groups_around(seeds):
            group = _Group(whole.members[rows], whole.looks[rows], whole.draws[rows])
            fixed_camera = len(rows) > self.largest and not group.looks.is_sequence()
            if fixed_camera and ((stricter := group.looks.stricter()).least > group.looks.least).any():
                # Pictures of one scene have nearly the same look, and so would have nearly the same draw.
                yield from self._groups(_Group(group.members, stricter, digest_draws(self.pictures[group.members])))
            else:
                yield group

    def _draw(self, groups: list[_Group], sides: np.ndarray) -> None:
        """Hold out the drawn groups, and more or fewer only if val would be tiny or large, or a side boxless."""
        files = self.files[sides == VAL].sum()
        val_boxes, train_boxes = (self.labelled[sides == side].sum() for side in (VAL, TRAIN))
        for members, _, draws in groups:
            size, boxes = self.files[members].sum(), self.labelled[members].sum()
            wanted = draws[0] < self.share or files < self.fewest
            drawn = wanted and files + size <= _LARGEST_VAL * self.files.sum()
            if (drawn or (boxes and not val_boxes)) and boxes < train_boxes:
                sides[members] = VAL
                files, val_boxes, train_boxes = files + size, val_boxes + boxes, train_boxes - boxes
        if not files and (spare := [group for group in groups if self.labelled[group.members].sum() < train_boxes]):
            sides[spare[0].members] = VAL  # all boxes are in one group, which training needs

    def _hold_out_stretch(self, group: _Group, sides: np.ndarray) -> None:
        """Of a chain too long to hold out whole, such as the only video, take one connected stretch."""
        members, looks, draws = group
        allowed = ~looks.near(looks[self.trained[members]]) & ~self.trained[members] & (self.files[members] > 0)
        if not allowed.any():
            return
        wanted, chosen = max(round(self.share * allowed.sum()), 1), np.zeros(len(members), bool)
        newest = np.array([np.argmin(np.where(allowed, draws + ~self.labelled[members], np.inf))])
        closeness = looks[newest].similarities(looks)[0]
        while len(newest := newest[: wanted - chosen.sum()]):
            chosen[newest] = True
            newest = np.unique(np.concatenate([newest, *(alike for _, alike, _ in looks[newest].compare(looks))]))
            newest = newest[allowed[newest] & ~chosen[newest]]
            newest = newest[np.argsort(-closeness[newest], kind="stable")]
        sides[members[chosen]] = VAL
        self._guard(group, chosen, sides)

    def _guard(self, group: _Group, held: np.ndarray, sides: np.ndarray) -> None:
        """In a group on both sides, keep the held-out pictures' neighbours out of training, if any training is left."""
        neighbours = group.members[group.looks.near(group.looks[held]) & ~held & ~self.trained[group.members]]
        if self.labelled[sides == TRAIN].sum() > self.labelled[neighbours].sum():
            sides[neighbours] = NEITHER
