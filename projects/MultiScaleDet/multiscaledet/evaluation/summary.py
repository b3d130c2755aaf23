"""Results as text for a terminal."""

from typing import Any

from tabulate import tabulate

HEADLINE_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "F1", "LAMR")
CLASS_KEYS = ("objects", "AP", "AP50", "AP75", "precision", "recall", "F1", "LAMR", "best_F1", "best_threshold")


def format_metric(metrics: dict[str, Any], key: str) -> str:
    if metrics[key] is None:
        return "-"
    return format(metrics[key], {"objects": ",", "best_threshold": ".3f"}.get(key, ".2f"))


def format_results(results: dict[str, Any]) -> str:
    """A row for each class, and then the headline figures, last so that they stay on the screen."""
    class_rows = [
        [name, *(format_metric(metrics, key) for key in CLASS_KEYS)] for name, metrics in results["per_class"].items()
    ]
    lines = [
        text_table(class_rows, ["class", *(key.replace("_", " ") for key in CLASS_KEYS)], text_columns=1),
        "",
        "Split {split}: {images:,} images, {objects:,} objects, {detections:,} detections".format_map(results),
        f"Protocol: {results['protocol']}",
        text_table([[format_metric(results, key) for key in HEADLINE_KEYS]], list(HEADLINE_KEYS), text_columns=0),
    ]
    if "AP_all_point" in results:
        figures = (f"{key} {format_metric(results, f'{key}_all_point')}" for key in ("AP", "AP50", "AP75"))
        lines.append(f"All-point (VOC2010 and later): {', '.join(figures)}")
    if results["best_threshold"] is not None:
        lines.append(
            "F1 is at score 0.5. Over all objects together, the best is {best_F1:.2f}, "
            "at score {best_threshold:.3f}.".format_map(results)
        )
    return "\n".join(lines)


def text_table(rows: list[list[str]], headers: list[str], text_columns: int) -> str:
    """A table whose first `text_columns` are aligned left. Control characters in names cannot reach the terminal."""
    rows = [["".join(letter if letter.isprintable() else " " for letter in text) for text in row] for row in rows]
    alignment = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment)
