import pytest

from paddle_predictor.fast_path import convolution


@pytest.fixture(autouse=True)
def force_kernels(monkeypatch):
    """Run layers of any size on the kernels. By default, tiny layers use Paddle's ops."""
    monkeypatch.setattr(convolution, "MIN_WEIGHT_COUNT", 0)
