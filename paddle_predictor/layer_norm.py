"""Layer normalization (Ba et al., 2016, https://arxiv.org/abs/1607.06450) over an arbitrary axis."""

from __future__ import annotations

from paddle_predictor._utils import paddle_compat, validation
from paddle_predictor._utils.tracing import disable_dy2static
import paddle

EPSILON = 1e-5


class LayerNorm(paddle.nn.LayerNorm):
    """Normalizes one axis to zero mean and unit variance, then applies a learned scale and bias.

    Args:
        nout: Size of the normalized axis.
        dim: Index of the normalized axis. The predictors use 1, the channel axis of a convolution's output.
    """

    def __init__(self, nout: int, dim: int = -1) -> None:
        super().__init__(validation.validate_positive_int("nout", nout), EPSILON)
        self.nout = int(nout)
        self.dim = dim

    @disable_dy2static
    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        """Normalize `x` along axis `dim`.

        Args:
            x: A tensor of any shape with size `nout` on axis `dim`.

        Returns:
            A tensor with the shape of `x`.

        Raises:
            ValueError: If `x` has no axis `dim`, or its size is not `nout`.
        """
        if not -x.ndim <= self.dim < x.ndim or x.shape[self.dim] not in (self.nout, -1):
            raise ValueError(f"x must have size {self.nout} on axis {self.dim}, got shape {tuple(x.shape)}")
        if validation.is_empty(x):
            return x
        if self.dim in (-1, x.ndim - 1):
            return self._normalize_last_axis(x)
        permutation = list(range(x.ndim))
        permutation[self.dim], permutation[-1] = permutation[-1], permutation[self.dim]
        return self._normalize_last_axis(x.transpose(permutation)).transpose(permutation)

    def _normalize_last_axis(self, x: paddle.Tensor) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and not x.stop_gradient and x.place.is_cpu_place():
            # Paddle's CPU kernel omits `weight` from the gradient of `x` if `weight` has `stop_gradient`.
            epsilon = paddle_compat.get_norm_epsilon(self) or EPSILON
            return paddle.nn.functional.layer_norm(x, [self.nout], epsilon=epsilon) * self.weight + self.bias
        return paddle.nn.LayerNorm.forward(self, x)
