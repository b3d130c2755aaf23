"""Run a `multiscaledet` command with a frozen trunk's maps kept on disk, so that all rows and seeds share them.

    python -m scripts.share_frozen_maps FOLDER table configs/cut_down/table1 --seeds 3 data.root=DATA

Maps are rounded to float16 and found again by the trunk's weights and the image's pixels, so it pays only without
augmentation. The speeds in such a table mean nothing.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from multiscaledet.cli import main
from multiscaledet.modeling.trunk import Trunk

Forward = Callable[[Trunk, Tensor], dict[str, Tensor]]


def digest(*tensors: Tensor) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(str(tensor.shape).encode())
        hashed.update(tensor.float().contiguous().numpy(force=True))
    return hashed.hexdigest()


def remembering(forward: Forward, folder: Path) -> Forward:
    names = cache(lambda trunk: "-".join([*trunk.shapes, digest(*trunk.state_dict().values())]))

    def recall(trunk: Trunk, image: Tensor) -> dict[str, Tensor]:
        """(3, H, W) -> (H, W, C) maps, the layout that convolutions want."""
        path = folder / names(trunk) / digest(image.permute(1, 2, 0))
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            maps = {name: x[0].permute(1, 2, 0).half().contiguous() for name, x in forward(trunk, image[None]).items()}
            partial = path.with_suffix(f".{os.getpid()}")  # another process may be writing the same maps
            save_file(maps, partial)
            partial.replace(path)
        return load_file(path)

    def shared(trunk: Trunk, images: Tensor) -> dict[str, Tensor]:
        if any(parameter.requires_grad for parameter in trunk.parameters()):
            return forward(trunk, images)
        maps = [recall(trunk, image) for image in images]
        return {name: torch.stack([x[name] for x in maps]).to(images).permute(0, 3, 1, 2) for name in trunk.shapes}

    return shared


if __name__ == "__main__":
    Trunk.forward = remembering(Trunk.forward, Path(sys.argv[1]))  # type: ignore[assignment, method-assign]
    sys.exit(main(sys.argv[2:]))
