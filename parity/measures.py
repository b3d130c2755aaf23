"""Our answers on the shared batch, and how far they are from a reference's."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .gates import backward

LIMITS = {"loss_error": 1e-3, "gradient_error": 2e-4, "score_error": 1e-4, "box_error_pixels": 0.01, "unmatched": 0}


def model_inputs(batch: Sequence[dict[str, Tensor]], rgb: bool = True) -> list[dict[str, Any]]:
    return [
        {
            "image": item["bgr"].flip(0) if rgb else item["bgr"],
            "instances": Instances(item["bgr"].shape[1:], gt_boxes=Boxes(item["boxes"]), gt_classes=item["classes"]),
        }
        for item in batch
    ]


def answers(model: torch.nn.Module, inputs: list[dict[str, Any]]) -> dict[str, Any]:
    """For any model with Detectron2's calling convention."""
    model.train().zero_grad()
    losses = model(inputs)
    backward(torch.stack(list(losses.values())).sum())
    with torch.no_grad():
        found = [output["instances"] for output in model.eval()(inputs)]
    return {
        "losses": {name: loss.item() for name, loss in losses.items()},
        "gradients": {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad},
        "detections": [(image.pred_boxes.tensor, image.scores, image.pred_classes) for image in found],
    }


def detection_errors(ours: Sequence[Any], theirs: Sequence[Any]) -> dict[str, float]:
    """Each of the reference's detections is paired with our nearest of its class; near ties may swap places."""
    box_errors, score_errors, unmatched = [], [], 0
    for (boxes, scores, classes), (their_boxes, their_scores, their_classes) in zip(ours, theirs, strict=True):
        distances = (their_boxes[:, None] - boxes).abs().amax(2).where(their_classes[:, None] == classes, torch.inf)
        distance, pair = distances.min(1)
        unmatched += len(boxes) + len(their_boxes) - 2 * len(pair[distance < 1].unique())
        box_errors.append(distance.max())
        score_errors.append((scores[pair] - their_scores).abs().max())
    return {
        "detections": sum(len(image[0]) for image in theirs),
        "unmatched": unmatched,
        "box_error_pixels": float(torch.stack(box_errors).max()),
        "score_error": float(torch.stack(score_errors).max()),
    }


def gradient_errors(found: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> dict[str, float]:
    """The length of the difference over the length of `wanted`: for all tensors as one, and for the worst of them."""
    differences = torch.stack([(found[key] - tensor).norm() for key, tensor in wanted.items()])
    lengths = torch.stack([tensor.norm() for tensor in wanted.values()])
    return {
        "whole": float(f"{differences.norm() / lengths.norm():.2g}"),
        "worst_tensor": float(f"{(differences / lengths.clamp(min=1e-12)).max():.2g}"),
    }


def errors(
    ours: dict[str, Any], theirs: dict[str, Any], state: Mapping[str, Tensor], convert: Callable[[Any], Any]
) -> dict[str, Any]:
    """`convert` is the conversion of the reference's `state`. It is linear, so it serves for gradients too."""

    def under_our_keys(gradients: Mapping[str, Tensor]) -> dict[str, Tensor]:
        filled = {key: gradients.get(key, torch.full(tensor.shape, torch.nan)) for key, tensor in state.items()}
        converted = convert(filled).weights
        return {key: converted[key] for key in ours["gradients"] if not converted[key].isnan().all()}

    wanted = under_our_keys(theirs["gradients"])
    gradient = gradient_errors(ours["gradients"], wanted)
    trained, their_trained = (sum(g.numel() for g in side["gradients"].values()) for side in (ours, theirs))
    assert sum(tensor.numel() for tensor in wanted.values()) == their_trained, "a gradient was left out"
    losses = zip(sorted(ours["losses"].values()), sorted(theirs["losses"].values()), strict=True)  # names differ
    return {
        "loss_error": max(abs(mine / reference - 1) for mine, reference in losses),
        "gradient_error": gradient["whole"],
        "worst_tensor_error": gradient["worst_tensor"],
        **detection_errors(ours["detections"], theirs["detections"]),
        "parameters": trained,
        "reference_parameters": their_trained,
    }
