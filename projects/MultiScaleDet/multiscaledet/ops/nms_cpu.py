"""Suppression on the CPU.

Scores only fall, so a stale score is an upper bound. Candidates wait in a heap, and only the one on top is brought
up to date with the boxes kept since it was last seen. The best k of many boxes thus touch few of them.
"""

import numba
import numpy as np

METHODS = ("hard", "linear", "gaussian")
_HARD, _LINEAR, _GAUSSIAN = range(3)
_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-9)
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def _sink(heap: np.ndarray, size: int, slot: int, scores: np.ndarray) -> None:
    candidate = heap[slot]
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and (scores[heap[child + 1]], heap[child]) > (scores[heap[child]], heap[child + 1]):
            child += 1
        if (scores[candidate], heap[child]) > (scores[heap[child]], candidate):  # ties go to the lower index
            break
        heap[slot] = heap[child]
        slot = child
    heap[slot] = candidate


@_compiled
def _overlaps(box: np.ndarray, others: np.ndarray, start: int, stop: int, use_diou: bool, out: np.ndarray) -> None:
    """`others` is (4, K), so that the loops vectorise."""
    x1, y1, x2, y2 = box[0], box[1], box[2], box[3]
    left, top, right, bottom = others[0, start:], others[1, start:], others[2, start:], others[3, start:]
    area = (x2 - x1) * (y2 - y1)
    for i in range(stop - start):
        shared = max(min(x2, right[i]) - max(x1, left[i]), _ZERO) * max(min(y2, bottom[i]) - max(y1, top[i]), _ZERO)
        out[i] = shared / max(area + (right[i] - left[i]) * (bottom[i] - top[i]) - shared, _TINY)
    if use_diou:
        for i in range(stop - start):
            distance = ((x1 + x2 - left[i] - right[i]) ** 2 + (y1 + y2 - top[i] - bottom[i]) ** 2) / 4
            diagonal = (max(x2, right[i]) - min(x1, left[i])) ** 2 + (max(y2, bottom[i]) - min(y1, top[i])) ** 2
            out[i] = max(out[i] - distance / max(diagonal, _TINY), _ZERO)


@_compiled
def suppress_on_cpu(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
    kept_indices: np.ndarray,
    kept_scores: np.ndarray,
    method: int,
    use_diou: bool,
    iou_threshold: float,
    sigma: float,
    min_score: float,
) -> None:
    """Fills (B, K) `kept_indices` and `kept_scores` from (B, N) candidates."""
    top_k = kept_indices.shape[1]
    threshold, floor = np.float32(iou_threshold), np.float32(min_score)
    kept_boxes = np.empty((4, top_k), np.float32)
    kept_classes = np.empty(top_k, np.int64)
    overlaps = np.empty(top_k, np.float32)
    for image in range(len(scores)):
        current = scores[image].copy()
        seen = np.zeros(len(current), np.int64)  # how many kept boxes each score accounts for
        heap = np.flatnonzero(current >= floor)
        size, count = len(heap), 0
        for slot in range(size // 2 - 1, -1, -1):
            _sink(heap, size, slot, current)
        while size > 0 and count < top_k:
            best = heap[0]
            score, start, label = current[best], seen[best], classes[image, best]
            _overlaps(boxes[image, best], kept_boxes, start, count, use_diou, overlaps)
            for i in range(count - start):
                overlap = overlaps[i]
                if (overlap < threshold and method != _GAUSSIAN) or overlap == 0 or kept_classes[start + i] != label:
                    continue
                if method == _LINEAR:
                    score *= _ONE - overlap
                elif method == _GAUSSIAN:
                    score *= np.exp(-overlap * overlap / np.float32(sigma))
                elif overlap > threshold:
                    score = -_ONE
                    break
            unchanged = score == current[best]
            current[best], seen[best] = score, count
            if unchanged:
                kept_indices[image, count], kept_scores[image, count] = best, score
                kept_boxes[:, count], kept_classes[count] = boxes[image, best], label
                count += 1
            if unchanged or not score >= floor:
                size -= 1
                heap[0] = heap[size]
            _sink(heap, size, 0, current)
