import pytest
import torch

from multiscaledet.engine.muon import Muon, orthogonalize


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_singular_values_come_near_one_and_the_vectors_stay(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 100
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    in_own_basis = left.T @ orthogonalize(matrix[None])[0] @ right.T
    torch.testing.assert_close(in_own_basis, torch.diag(in_own_basis.diagonal()), atol=1e-4, rtol=0)
    assert (in_own_basis.diagonal() - 1).abs().max() < 0.35


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has Muon from 2.9")
def test_it_follows_pytorchs_muon_and_adamw():
    torch.manual_seed(0)
    ours, theirs = ([torch.ones(8, 24, requires_grad=True) for _ in range(2)] for _ in range(2))
    options = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": ours[:1], "orthogonal": True}, {"params": ours[1:], "orthogonal": False}], **options),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(theirs[1:], **options),
    ]
    for gradient in torch.randn(5, 8, 24):
        for weight in ours + theirs:
            weight.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours[0] - theirs[0]).norm() < 0.03 * (theirs[0] - 1).norm()  # PyTorch's computes in bf16
    assert torch.equal(ours[1], theirs[1])


def test_convolutions_of_one_shape_are_updated_as_each_would_be_alone():
    torch.manual_seed(0)
    gradients = torch.randn(3, 8, 4, 3, 3) * torch.tensor([1, 10, 100]).view(3, 1, 1, 1, 1)
    weights = [torch.zeros(8, 4, 3, 3).to(memory_format=torch.channels_last).requires_grad_() for _ in gradients]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.clone()
    Muon([{"params": weights, "orthogonal": True}], lr=1.0).step()
    for weight, gradient in zip(weights, gradients, strict=True):
        expected = -0.2 * 36**0.5 * orthogonalize(gradient.flatten(1)[None])[0]
        torch.testing.assert_close(weight.flatten(1), expected, atol=1e-4, rtol=0)
