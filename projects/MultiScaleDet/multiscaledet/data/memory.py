"""A checkpoint's memory of the images that it has trained on."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from .fingerprints import FINGERPRINT


def distinct(*fingerprints: np.ndarray) -> np.ndarray:
    """Each picture once, in the order of the digests, which no file's name or place can change."""
    joined = np.concatenate(fingerprints)
    return joined[np.unique(joined["digest"], return_index=True)[1]]


@dataclass(frozen=True, eq=False)
class SeenImages:
    """The fingerprints of what a run and all its ancestors trained on, and of the run's own validation images."""

    trained: np.ndarray = field(default_factory=lambda: np.empty(0, FINGERPRINT))
    held_out: np.ndarray = field(default_factory=lambda: np.empty(0, FINGERPRINT))

    def state(self) -> dict[str, str]:
        """Plain data for a checkpoint."""
        return {name: _encode(array) for name, array in vars(self).items()}

    def shareable_state(self) -> dict[str, str]:
        """Plain data for an exported model: the digests alone, which show nothing of the pictures."""
        return {f"{name}_digests": _encode(array["digest"]) for name, array in vars(self).items()}

    @classmethod
    def from_state(cls, state: Mapping[str, str]) -> "SeenImages":
        """The inverse of `state` and of `shareable_state`."""

        def read(name: str) -> np.ndarray:
            if name in state:
                return np.frombuffer(base64.b64decode(state[name]), FINGERPRINT)
            digests = np.frombuffer(base64.b64decode(state[f"{name}_digests"]), FINGERPRINT["digest"])
            fingerprints = np.zeros(len(digests), FINGERPRINT)
            fingerprints["digest"] = digests
            return fingerprints

        try:
            return cls(read("trained"), read("held_out"))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("the checkpoint's record of its training images is damaged") from error


def _encode(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()
