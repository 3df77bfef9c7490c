import pytest
import torch

from marl_support.algorithms.muon import Muon
from marl_support.engine import whitening
from tests.engine import models


def test_updates_match_torch_muon_within_bfloat16_rounding():
    torch.manual_seed(0)
    initial = [torch.randn(8, 24), torch.randn(24, 8), 9 * torch.randn(8, 24)]
    actual, expected = ([weight.clone() for weight in initial] for _ in range(2))
    optimizers = [Muon(actual, lr=0.01), torch.optim.Muon(expected, lr=0.01, adjust_lr_fn="match_rms_adamw")]
    for _ in range(4):
        for first, second in zip(actual, expected, strict=True):
            first.grad = second.grad = torch.randn_like(first)
        for optimizer in optimizers:
            optimizer.step()
    for start, first, second in zip(initial, actual, expected, strict=True):
        assert (first - second).norm() < 0.05 * (second - start).norm()


def test_whitening_is_the_inverse_of_the_damped_second_moment():
    torch.manual_seed(0)
    rows = torch.nn.functional.normalize(torch.randn(200, 12) + 3, dim=1)
    moment, gradient = rows.T @ rows, torch.randn(4, 12)
    expected = gradient @ (torch.eye(12) + moment / (moment.trace() / 12)).inverse()
    torch.testing.assert_close(whitening.fit_whitening(rows).apply(gradient), expected, atol=1e-4, rtol=0)


def test_each_a_matrix_gets_the_whitening_of_its_own_input_and_no_random_number_is_drawn():
    backbone = models.make_policy(models.make_base_model(), 30).backbone
    state = torch.get_rng_state()
    result = whitening.measure_whitening(backbone, [list(range(5, 60)), list(range(70, 20, -1))])
    assert torch.equal(state, torch.get_rng_state())
    for name, weight in backbone.get_named_parameters("support").items():
        assert (weight in result) == ("lora_A" in name)
        if weight in result:
            assert len(result[weight].directions) == weight.shape[1]


def test_a_whitened_update_changes_the_output_on_the_common_input_less():
    torch.manual_seed(0)
    inputs, output_gradients = torch.randn(300, 32) + 2, torch.randn(4, 8)
    changes = []
    for is_whitened in (False, True):
        weight = torch.zeros(4, 32)
        weight.grad = output_gradients @ inputs[:8]
        Muon([weight], whitening={weight: whitening.fit_whitening(inputs)} if is_whitened else {}).step()
        changes.append((weight.norm().item(), (weight @ inputs.mean(0)).norm().item()))
    assert changes[1][0] == pytest.approx(changes[0][0], rel=0.4)
    assert changes[1][1] < 0.5 * changes[0][1]
