import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from lightemu.inference.mcmc.convergence import diagnose


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (2, 9), (3, 51), (1, 203), (4, 12)])
def test_the_figures_are_arvizs(chains, length):
    noise = np.random.default_rng(0).standard_normal((6, chains, length))
    series = [signal.lfilter([1], [1, -rho], each) for rho in (-0.8, 0, 0.6, 0.995) for each in noise]
    apart = noise[0] + np.arange(chains)[:, None]
    draws = np.stack([*series, apart, noise[1].round(), noise[2] > 0.5, noise[3] * (noise[4] > 0)], axis=-1)
    table, axes = diagnose(draws, range(draws.shape[2])), {"chain_axis": 0, "draw_axis": 1}
    halves = draws if chains > 1 else np.stack([draws[0, : length // 2], draws[0, -(length // 2) :]])
    assert table.r_hat.values == pytest.approx(array_stats.rhat(halves, **axes))
    assert table.ess_bulk.values == pytest.approx(array_stats.ess(draws, method="bulk", **axes))
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    assert table.ess_tail.values == pytest.approx(tail)
