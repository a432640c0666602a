"""A pytest plugin that runs hmmlearn's and scikit-learn's tests on our classes, and marks the known differences.

python -m pytest -p tests.regimes.estimators.upstream --pyargs hmmlearn.tests.test_gaussian_hmm
"""

import re

import hmmlearn.hmm
import pytest
import sklearn.mixture

import regimes

# Test name pattern -> the reason for the deliberate difference.
DIFFERENCES = {
    r"GaussianHMM.*::test_fit_zero_variance": "A constant column is rejected, as are 9 rows for 3 states of 4 features",
    r"test_underflow_from_scaling\[scaling": "`scaling` falls back to log space instead of failing",
    r"TiedCovars::test_fit_with_priors": "The start is one step from the optimum, so later steps gain nothing",
    r"test_chunked\[full": "EM runs to convergence, where five sequences and one have different optima",
    r"invariant_to_sequence_ordering\[\w+-tied": "Some starts are estimated on time segments, so their order matters",
    r"test_check_(weights|means|precisions)$": "The same arguments are rejected, with different messages",
    r"test_regularisation$": "Repeated values are rejected as duplicate features, before any covariance fails",
    r"test_mixture_n_components_greater_than_n_samples_error\[estimator0": "Rejected, with a different message",
    r"test_gaussian_mixture_fit_convergence_warning": "The same warning, with a different message",
    r"test_gaussian_mixture_fit_best_params": "It expects one start to be as good as ten",
    r"test_multiple_init": "It assumes a default of one start, and ours is 16",
    r"test_gaussian_mixture_precisions_init_diag": "It assumes that the default initialization is k-means",
    r"all_init_does_not_estimate_gaussian_parameters": "It counts calls of a private function that we do not use",
}


def pytest_configure(config):
    replacements = regimes.GaussianHMM, regimes.GMMHMM, regimes.GaussianMixture
    hmmlearn.hmm.GaussianHMM, hmmlearn.hmm.GMMHMM, sklearn.mixture.GaussianMixture = replacements


def pytest_collection_modifyitems(items):
    for item in items:
        for pattern, reason in DIFFERENCES.items():
            if re.search(pattern, item.nodeid):
                item.add_marker(pytest.mark.xfail(reason=reason))
