"""A backward pass as a watch sees it: its loss, and whether it was the watched model's."""

from typing import Any

from ._state import State
from ._values import tensors


def losses_in(roots: object) -> list[Any]:
    return [tensor.detach().clone() for tensor in tensors(roots).values() if tensor.numel() == 1]


class Backward:
    """Made before the pass. Under a GradScaler, the losses are as they were before scaling."""

    def __init__(self, state: State, losses: list[Any], scaler: Any) -> None:
        self.losses, self.scaler = losses, scaler
        self._state = state
        self._before = self._gradient_marks()

    def changed_gradients(self) -> bool:
        """A script may train other models too, such as a GAN's discriminator."""
        return self._gradient_marks() != self._before

    def _gradient_marks(self) -> list[int]:
        return [gradient._version for gradient in self._state.gradients().values()]
