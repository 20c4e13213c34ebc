"""Checks on the PyMC distributions that users give as priors."""

from typing import Any

from lightemu.errors import InputError


def require_fixed_parameters(subject: str, distribution: Any) -> None:
    """A parameter that is itself random would be drawn afresh at each use of the density."""
    import pymc as pm

    try:
        density = pm.logp(distribution, distribution.type(), warn_rvs=False)
    except NotImplementedError:
        raise InputError(f"PyMC knows no density for {subject}. Give a standard distribution.") from None
    if pm.pytensorf.rvs_in_graph(density):
        raise InputError(
            f"{subject} is hierarchical: one of its parameters is itself random. Give numbers as its "
            "parameters, and a wider distribution or a pm.Mixture in place of the hierarchy."
        )
