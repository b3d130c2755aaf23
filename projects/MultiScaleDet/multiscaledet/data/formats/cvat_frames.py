"""The images of a "CVAT for video" export, whose XML gives frame numbers and no file names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from posixpath import basename, dirname
from typing import NamedTuple
from xml.etree.ElementTree import Element

from ..folder import Folder
from ..labels import Findings, to_size
from ..paths import fold
from ..split_names import split_of

_FRAME_NAME = re.compile(r"frame_(\d{6,})\.\w+", re.IGNORECASE)


class Task(NamedTuple):
    """What the <meta> element says of one task or job."""

    id: str = ""
    subset: str = ""
    size: tuple[float, float] = (0, 0)  # of a video's frames
    start: int = 0
    stop: int | None = None
    step: int = 1

    @property
    def frames(self) -> range:
        return range(self.start, 2**31 if self.stop is None else self.stop + 1, self.step)


def read_tasks(meta: Element) -> dict[str, Task]:
    """By id. There is at least one."""

    def number(text: str | None) -> int | None:
        return int(match[0]) if (match := re.search(r"\d{1,9}", text or "")) else None

    tasks = {}
    for element in [*meta.iter("task"), *meta.iter("job")] or [meta]:
        sizes = element if element.find("original_size") is not None else meta
        task = Task(
            id=(element.findtext("id") or "").strip(),
            subset=(element.findtext("subset") or "").strip(),
            size=to_size(sizes.findtext("original_size/width"), sizes.findtext("original_size/height")),
            start=number(element.findtext("start_frame")) or 0,
            stop=number(element.findtext("stop_frame")),
            step=number(element.findtext("frame_filter")) or 1,  # "step=3"
        )
        tasks[task.id] = task
    return tasks


def find_frames(
    folder: Folder, path: str, tasks: list[Task], tracked: Mapping[Task, Collection[int]], findings: Findings
) -> Iterator[tuple[Task, int, str | None]]:
    """(task, frame number, image) for each frame with a shape, and for the other frames that have an image."""
    subsets = defaultdict(list)
    for task in dict.fromkeys([*tracked, *(one for one in tasks if one.id not in {task.id for task in tracked})]):
        subsets[task.subset].append(task)
    for subset, members in subsets.items():
        owners: dict[int, Task] = {}
        for task in members:
            for frame in tracked.get(task, ()):
                if owners.setdefault(frame, task) != task:
                    raise ValueError(f"two of its tasks label frame {frame}; export each task into a folder of its own")
        # In a project, frame numbers run on from task to task, so a task's own range does not apply.
        frames = members[0].frames if len(tasks) == 1 else range(2**31)
        images = _frame_images(folder, path, subset, frames, len(subsets) > 1, findings)
        blank = [frame for frame in images if frame in frames] if images or len(frames) > 10**6 else frames
        for frame in sorted({*owners, *blank}):
            yield owners.get(frame, members[0]), frame, images.get(frame)


def _frame_images(
    folder: Folder, path: str, subset: str, frames: range, shared: bool, findings: Findings
) -> dict[int, str]:
    """Frame number -> image. With `shared`, other subsets of the same file have images too."""
    home = f"{dirname(path)}/".lstrip("/")
    by_folder = defaultdict(list)
    for image in [image for image in folder.images if image.startswith(home)] or folder.images:
        by_folder[dirname(image)].append(image)
    stem, split = fold(basename(path)[:-4]), split_of(subset) or split_of(path)
    places = (
        [place for place in by_folder if fold(basename(place)) in (fold(subset) or stem, stem)]
        or [place for place in by_folder if split and split_of(place) == split]
        or ([] if shared else [place for place in by_folder if place in (f"{home}images", home.rstrip("/"))][-1:])
        or ([] if shared else list(by_folder))
    )
    if len(places) > 1:
        raise ValueError(f"its frames could be in {places[0]} or {places[1]}; keep the XML file beside its images/")
    images = by_folder[places[0]] if places else []
    named = {int(match[1]): image for image in images if (match := _FRAME_NAME.fullmatch(basename(image)))}
    counts_from_one = (
        len(named) == len(frames) and frames.step == 1 and frames.start not in named and frames.stop in named
    )
    if len(images) == len(frames) and (not named or counts_from_one):
        findings.mend(path, "frames matched to the images in the order of their names")
        named = dict(zip(frames, sorted(images, key=_natural_order), strict=True))
    return {frame: folder.absolute(image) for frame, image in named.items()}


def _natural_order(path: str) -> list[int | str]:
    """2.jpg comes before 10.jpg."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]
