"""A backward pass as a watch sees it: its loss, and whether it was the watched model's."""

from typing import Any

from ._state import State
from ._values import scalar, tensors


def losses_in(roots: object) -> list[Any]:
    return [scalar(tensor) for tensor in tensors(roots).values() if tensor.numel() == 1]


class Backward:
    """Made before the pass. Under a GradScaler, the losses are as they were before scaling."""

    def __init__(self, state: State, losses: list[Any], scaler: Any, seeds: int) -> None:
        self.losses, self.scaler = losses, scaler
        self.versions_after: list[int] = []
        self._state, self._seeds = state, seeds
        self._before = state.roster().gradient_versions()

    def finish(self, seeds: int) -> bool:
        """Whether it reached our model. A script may train others too, as in a GAN.

        `seeds` counts the gradients that have come to the model's outputs, where those are watched.
        """
        self.versions_after = self._state.roster().gradient_versions()
        return seeds != self._seeds or self.versions_after != self._before
