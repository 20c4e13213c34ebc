"""How outputs arise from a latent function: Gaussian noise with a transform and limits, or another family."""

from lightemu.likelihoods.counts import Binomial, NegativeBinomial, Poisson
from lightemu.likelihoods.family import Family
from lightemu.likelihoods.gaussian import Gaussian
from lightemu.likelihoods.likelihood import Derivatives, Likelihood

__all__ = ["Binomial", "Derivatives", "Family", "Gaussian", "Likelihood", "NegativeBinomial", "Poisson"]
