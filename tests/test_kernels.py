import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers import kernels
from nbhelpers.models import simple_cnn


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    size=st.sampled_from([2, 4, 8, 16]),
    batch=st.integers(32, 40),
    channels=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_kernels_and_their_gradients_equal_the_ordinary_layers(size, batch, channels, layout):
    torch.manual_seed(0)
    x, weight = (
        torch.randn(shape, dtype=torch.float64).contiguous(memory_format=layout).requires_grad_()
        for shape in [(batch, channels[0], size, size), (channels[1], channels[0], 3, 3)]
    )
    with kernels.enabled():
        kernel = kernels.faster_conv_pool(x)
    ours, ordinary = kernel(x, weight), F.max_pool2d(F.conv2d(x, weight, padding=1), 2)
    torch.testing.assert_close(ours, ordinary)
    upstream = torch.randn_like(ours)
    gradients = (torch.autograd.grad(y, [x, weight], upstream) for y in (ours, ordinary))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("size", "limit"), [(4, 2e-6), (8, 3e-5)])
def test_winograds_rounding_error_in_float32_is_small(size, limit):
    torch.manual_seed(0)
    x, weight = torch.rand(32, 32, size, size), torch.randn(64, 32, 3, 3)
    exact = F.max_pool2d(F.conv2d(x.double(), weight.double(), padding=1), 2)
    assert (kernels.winograd_conv_pool(x, weight) - exact).norm() / exact.norm() < limit


def test_outside_the_package_a_model_runs_its_ordinary_layers():
    model, calls = simple_cnn(2), []
    model.block5.conv.register_forward_hook(lambda *_: calls.append(1))
    model(torch.zeros(64, 3, 32, 32))
    assert calls == [1]


def test_equal_values_in_a_window_share_one_gradient():
    x, weight = torch.zeros(32, 1, 16, 16, requires_grad=True), torch.zeros(1, 1, 3, 3)
    weight[0, 0, 1, 1] = 1
    (ours,) = torch.autograd.grad(kernels.halving_conv_pool(x, weight).sum(), x)
    (ordinary,) = torch.autograd.grad(F.max_pool2d(x, 2).sum(), x)
    assert torch.equal(ours, ordinary)
