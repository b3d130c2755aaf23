"""The small softmax regression that turns a box's features into odds of error."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_RIDGE = 0.1  # keeps the weights moderate when there are few boxes


@dataclass(frozen=True)
class Classifier:
    centre: np.ndarray  # (F,)
    spread: np.ndarray  # (F,)
    weights: np.ndarray  # (F + 1, K)

    @classmethod
    def fit(cls, features: np.ndarray, targets: np.ndarray, importance: np.ndarray, kinds: int) -> "Classifier":
        """(N, F) features, (N,) targets below `kinds`, and (N,) weights of the examples."""
        centre, spread = features.mean(axis=0), features.std(axis=0) + 0.05
        inputs, wanted = _inputs(features, centre, spread), np.eye(kinds)[targets] * importance[:, None]

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(-1, kinds)
            log_chances = log_softmax(inputs @ weights, axis=1)
            gradient = inputs.T @ (np.exp(log_chances) * importance[:, None] - wanted) + _RIDGE * weights
            return _RIDGE / 2 * flat @ flat - (wanted * log_chances).sum(), gradient.ravel()

        best = minimize(loss, np.zeros(inputs.shape[1] * kinds), jac=True, method="L-BFGS-B", options={"maxiter": 200})
        return cls(centre, spread, best.x.reshape(-1, kinds))

    def logits(self, features: np.ndarray) -> np.ndarray:
        """(N, F) -> (N, K)."""
        return _inputs(features, self.centre, self.spread) @ self.weights


def _inputs(features: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    return np.column_stack([(features - centre) / spread, np.ones(len(features))])
