import pytest
import torch
from torch.nn import functional as F

from raysr.losses.penalties import GradientPenalty, R1Penalty, gradient_norms


def test_the_penalty_and_its_gradient_match_the_formula():
    # The slope of a * |x|^2 / 2 is a * |x|.
    real, fake, mix = torch.rand(5, 3, 4, 4), torch.rand(5, 3, 4, 4), torch.rand(5)
    a = torch.tensor(0.7, requires_grad=True)
    scaler = torch.amp.GradScaler("cpu", enabled=False)
    penalty = GradientPenalty()(lambda x: a * x.square().sum((1, 2, 3)) / 2, real, fake, mix, scaler)
    lengths = torch.stack([(m * r + (1 - m) * f).norm() for m, r, f in zip(mix, real, fake, strict=True)])
    torch.testing.assert_close(penalty, (0.7 * lengths - 1).square().mean())
    penalty.backward()
    torch.testing.assert_close(a.grad, (2 * (0.7 * lengths - 1) * lengths).mean())


def test_r1_and_its_gradient_match_a_case_worked_by_hand():
    # The slope of a * |x|^2 is 2ax, so R1 is 2 a^2 mean |x|^2. With |x|^2 of 25, 5 and 0, that is 20 a^2.
    real = torch.tensor([[3.0, 4.0], [1.0, -2.0], [0.0, 0.0]]).view(3, 1, 1, 2)
    a = torch.tensor(0.5, requires_grad=True)
    scaler = torch.amp.GradScaler("cpu", enabled=False)
    penalty = R1Penalty()(lambda x: a * x.square().sum((1, 2, 3)), real, real + 9, torch.rand(3), scaler)
    penalty.backward()
    assert (penalty.item(), a.grad.item()) == pytest.approx((5, 20))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_under_fp16_the_loss_scale_saves_small_slopes_and_leaves_no_trace(device):
    weight = torch.full((1, 16), 1e-3, device=device, requires_grad=True)

    def slopes(scaler):
        with torch.autocast(device, torch.float16):
            return gradient_norms(
                lambda x: F.linear(x.flatten(1), weight) * 1e-5, torch.rand(4, 1, 4, 4, device=device), scaler
            )

    assert slopes(torch.amp.GradScaler(device, enabled=False)).tolist() == [0] * 4
    assert slopes(torch.amp.GradScaler(device)).tolist() == pytest.approx([4e-8] * 4, rel=0.01)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_under_fp16_the_weights_get_the_gradient_of_fp32(device):
    torch.manual_seed(0)
    critic = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.Tanh(), torch.nn.Conv2d(4, 1, 2)).to(
        device
    )
    inputs = (*torch.rand(2, 6, 1, 4, 4, device=device), torch.rand(6, device=device))
    gradients = []
    for half in (False, True):
        scaler = torch.amp.GradScaler(device, init_scale=1024, enabled=half)
        with torch.autocast(device, torch.float16, half):
            penalty = GradientPenalty()(critic, *inputs, scaler)
        gradients.append(torch.autograd.grad(scaler.scale(penalty), critic[0].weight)[0] / scaler.get_scale())
    assert not gradients[0].equal(gradients[1])
    assert (gradients[1] - gradients[0]).norm() < 0.01 * gradients[0].norm()
