"""What a folder without readable labels does hold, and what it lacks, for the error message."""

import re
from collections import defaultdict
from posixpath import basename, dirname, splitext

from .folder import Folder
from .labels import read_head
from .records import describe
from .split_names import split_of

FORMATS_READ = (
    "These formats are read: Pascal VOC (an XML file an image), COCO (a JSON file with images, annotations and "
    "categories), YOLO (a text file an image, and data.yaml or classes.txt), LabelMe (a JSON file an image) and CVAT "
    "(annotations.xml)."
)
_CONVERT = "which is not read; export or convert the labels to one of the formats below"
_NUMBER = rb"[ \t]+-?[\d.]+(?:e-?\d+)?"
_FILES_LOOKED_AT = 200  # of each suffix

# A suffix, a pattern for the start of the file, and what such files are. The first match counts.
_KINDS = [
    (".txt", rb"\A\W*\d+(?:%s){4,}\s*$" % _NUMBER, "YOLO label files"),
    (".txt", rb"^[A-Za-z_]+(?:%s){14,15}\s*$" % _NUMBER, f"KITTI's format, {_CONVERT}"),
    (".txt", rb"^[\d.]+(?:%s){7}[ \t]+[A-Za-z]" % _NUMBER, f"DOTA's format, {_CONVERT}"),
    (".txt", rb"\A(?:-?[\d.]+,){7,9}-?[\d.]+,?\s*$", f"VisDrone's or MOT's format, {_CONVERT}"),
    (".txt", rb"\.(?:jpe?g|png)[ \t]+\d+,\d+,", f"the YOLO Keras format, {_CONVERT}"),
    (".txt", rb"\A\D+(?:%s){4}\s*$" % _NUMBER, f"rows of a class name and four numbers, a format {_CONVERT}"),
    (".json", rb'"(?:rectanglelabels|polygonlabels|from_name)"', f"Label Studio's own format, {_CONVERT}"),
    (".json", rb'"(?:shape_attributes|_via_settings)"', f"the VGG Image Annotator's format, {_CONVERT}"),
    (".json", rb'"(?:classTitle|geometryType)"', f"Supervisely's format, {_CONVERT}"),
    (".json", rb'(?s)"annotations".*"coordinates"', f"Create ML's format, {_CONVERT}"),
    (".json", rb'"box2d"', f"BDD100K's format, {_CONVERT}"),
    (".json", rb'(?s)"categories".*"items"', f"Datumaro's format, {_CONVERT}"),
    (".json", rb'(?s)"asset".*"regions"', f"VoTT's format, {_CONVERT}"),
    (".json", rb'(?s)\A\W*\[.*"score"', "detections (COCO results), not labels"),
    (".json", rb'"images"\s*:\s*\[\s*\]', "COCO files that list no image"),
    (".csv", rb"(?i)x_?min|bbox|region_shape|x1", f"boxes in a CSV table, a format {_CONVERT}"),
]
_BY_SUFFIX = {
    "archives; unpack them first": (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"),
    "videos; training needs labelled frames as image files": (".mp4", ".avi", ".mov", ".mkv", ".webm"),
    f"a format {_CONVERT}": (".tfrecord", ".record", ".parquet", ".arrow", ".mat", ".odgt", ".jsonl", ".ndjson"),
    "images of a type that is not read; convert them to JPEG, PNG or TIFF": (".heic", ".dcm", ".nii", ".dng", ".npy"),
}


def survey(folder: Folder, *, has_class_list: bool) -> list[str]:
    """Lines that say what was seen and what is missing."""
    by_suffix = defaultdict(list)
    for path in sorted(set(folder.files) - set(folder.images)):
        by_suffix[splitext(path)[1].lower()].append(path)
    lines = [f"Seen: {describe('images', folder.images, 3)}"] if folder.images else []
    recognised = False
    for suffix, paths in sorted(by_suffix.items(), key=lambda pair: -len(pair[1]))[:12]:
        remark = _remark(folder, suffix, paths, has_class_list)
        lines.append(f"Seen: {describe((suffix or 'other') + ' files', paths, 3)}{remark}")
        recognised |= bool(remark)
    if not lines:
        return ["The folder is empty."]
    return lines + (
        [] if recognised and folder.images else [f"Missing: {line}" for line in _missing(folder, by_suffix)]
    )


def _remark(folder: Folder, suffix: str, paths: list[str], has_class_list: bool) -> str:
    for what, suffixes in _BY_SUFFIX.items():
        if suffix in suffixes:
            return f". These are {what}." if not what.startswith("a ") else f". This is {what}."
    kinds = [(pattern, what) for ending, pattern, what in _KINDS if ending == suffix]
    for path in paths[:_FILES_LOOKED_AT] if kinds else []:
        head = read_head(folder.absolute(path))
        what = next((what for pattern, what in kinds if re.search(pattern, head, re.MULTILINE)), "")
        if what == "YOLO label files" and not has_class_list:
            return (
                f". {path} is a YOLO label file, but there is no class list: add classes.txt with one name a line, "
                "in the order of the class numbers, or a data.yaml with names."
            )
        if what and what != "YOLO label files":
            return f". {path} looks like {what}."
    return ""


def _missing(folder: Folder, by_suffix: dict[str, list[str]]) -> list[str]:
    missing = [] if folder.images else ["images."]
    labels = [path for suffix in (".xml", ".json", ".txt") for path in by_suffix.get(suffix, [])]
    if folder.images and not labels:
        missing.append("label files: one named after each image, or a COCO or CVAT file that lists the images.")
        if (
            not by_suffix
            and len({basename(dirname(path)) for path in folder.images if not split_of(basename(dirname(path)))}) > 1
        ):
            missing.append("boxes. If these folders are classes, the data is for classification, not detection.")
    siblings = ("labels", "Annotations", "annotations", "images", "JPEGImages", "data.yaml", "classes.txt")
    beside = [name for name in siblings if name != folder.root.name and (folder.root.parent / name).exists()]
    if beside and folder.root.name in (*siblings, "train", "val", "valid", "test"):
        missing.append(f"{' and '.join(beside)}, which the folder above has: give {folder.root.parent} instead.")
    return missing
