"""Decides which picture the boxes were drawn on: the upright photo or the stored one, at its size now or another.

N is the number of images. Sizes are (N, 2) widths and heights.
"""

from typing import NamedTuple

import numpy as np

from .labels import Findings


class Frames(NamedTuple):
    sizes: np.ndarray  # of the pictures as they are read
    ignore_exif: np.ndarray  # (N,)
    scales: np.ndarray  # (N, 2) from the labels' coordinates to `sizes`


def choose_frames(
    headers: np.ndarray, stated: np.ndarray, reach: np.ndarray, sources: list[str], findings: Findings
) -> Frames:
    """`headers` is (N, 3) width, height, orientation; `reach` is the largest x and y of each image's boxes.

    `stated` holds the sizes in the label files. Where one image's labels fit both readings, the other images of the
    data set decide, if they agree.
    """

    def fits(sizes: np.ndarray) -> np.ndarray:
        return (reach <= sizes * 1.05 + 1).all(1)  # real boxes often run a little past the edge

    def report(where: np.ndarray, kind: str) -> None:
        for index in np.flatnonzero(where):
            findings.mend(sources[index], kind)

    stored, orientation = headers[:, :2], headers[:, 2]
    upright = np.where(orientation[:, None] >= 5, stored[:, ::-1], stored)
    has_size = stated[:, 0] > 0

    # The boxes are better evidence than the stated size, which some tools take from the stored pixels although
    # they show the photo upright. Evidence is 1 for the stored picture, -1 for the upright one, and 0 for neither.
    shape = np.sign(stated[:, 0] - stated[:, 1]) * np.sign(stored[:, 0] - stored[:, 1]) * (orientation >= 5)
    evidence = np.where(fits(stored) != fits(upright), np.where(fits(stored), 1, -1), shape)
    evidence = np.where(has_size & (np.sort(stated) != np.sort(stored)).any(1), shape, evidence)
    usually_stored = (evidence > 0).any() and not (evidence < 0).any()
    ignore_exif = (orientation > 1) & np.where(evidence == 0, usually_stored, evidence > 0)
    report(ignore_exif, "photos with an EXIF turn read as stored, as they were labelled")
    sizes = np.where(ignore_exif[:, None], stored, upright)

    differs = has_size & (np.abs(stated - sizes) > 1).any(1)
    swapped = (stated == sizes[:, ::-1]).all(1)
    lost_turn = (differs & swapped & ~fits(sizes)).any()  # photos were labelled upright, then lost their EXIF data
    harmless = differs & (~reach.any(1) | (swapped & ~lost_turn))
    open_question = differs & ~harmless
    scales = sizes / np.where(has_size[:, None], stated, 1)
    resized = open_question & fits(stated) & ~fits(sizes) & ~swapped
    misstated = open_question & fits(sizes) & ~fits(stated)
    either = open_question & fits(sizes) & fits(stated) & ~swapped
    if resized.any() and not misstated.any():
        resized |= either
    elif misstated.any() and not resized.any():
        misstated |= either
    report(harmless | misstated, "stated sizes replaced by the image's")
    report(resized, "images resized after labelling, whose boxes were scaled")
    for index in np.flatnonzero(open_question & ~resized & ~misstated):
        findings.refuse(
            sources[index],
            "labelled at {:g} x {:g}, but the image is {:g} x {:g}; correct the size, or restore the image".format(
                *stated[index], *sizes[index]
            ),
        )
    return Frames(sizes, ignore_exif, np.where(resized[:, None], scales, 1.0))
