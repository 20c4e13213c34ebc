"""Runs chains of any kind, one joblib task each, and runs them longer until they converge."""

from collections.abc import Callable, Sequence

from lightemu.inference.mcmc.convergence import Convergence
from lightemu.numerics.parallel import run_tasks

LONGEST = 8  # how many times longer than asked a poor chain may run


def run_until_converged[Chain, Draws](
    chains: Sequence[Chain],
    advance: Callable[[Chain, int], tuple[Draws, Chain]],
    merge: Callable[[Draws, Draws], Draws] | None,
    diagnose: Callable[[Sequence[Draws]], Convergence] | None,
    pool: Callable[[Sequence[Chain]], Sequence[Chain]] | None = None,
    longest: int = LONGEST,
) -> tuple[Sequence[Draws], Sequence[Chain], int]:
    """Double the chains' length, and thin them to as many draws as before, until they converge.

    Chains that keep too few draws to converge stop once they mix.

    Parameters
    ----------
    chains
        Each holds its own random state, so that every joblib backend gives the same draws.
    advance
        `advance(chain, thinning)` gives the draws of a stretch that is `thinning` times the planned
        length, and the chain that continues from them.
    merge
        Every second draw of two successive stretches. Without it, the earlier one is discarded.
    diagnose
        Of all chains' draws. Without it the chains run once.
    pool
        Lets the chains learn from each other before each doubling.
    longest
        The largest thinning.

    Returns
    -------
    Each chain's draws, the chains as they end, and the thinning.
    """

    def advance_all(chains: Sequence[Chain], thinning: int) -> tuple[Sequence[Draws], Sequence[Chain]]:
        tasks = [(chain, thinning) for chain in chains]
        done = run_tasks(advance, tasks, "Running chains") if len(tasks) > 1 else [advance(*tasks[0])]
        return [draws for draws, _ in done], [chain for _, chain in done]

    (draws, chains), thinning = advance_all(chains, 1), 1
    while diagnose and thinning < longest and diagnose(draws).should_run_longer:
        more, chains = advance_all(pool(chains) if pool else chains, thinning if merge else 2 * thinning)
        draws, thinning = list(map(merge, draws, more)) if merge else more, 2 * thinning
    return draws, chains, thinning
