"""Other libraries configured for the engine's computations in their fastest equivalent mode: float64, one thread.

Each `prepare_*` function returns calls by peer name. A call returns the value that is compared with the engine's.
"""

import numpy as np
from hmmlearn import _hmmc, hmm
from sklearn.mixture import GaussianMixture
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

from benchmarks.isolated.client import prepare_remote


def _build_hmmlearn_model(parameters, implementation):
    model = hmm.GaussianHMM(
        len(parameters.start), "full", covars_prior=0, init_params="", implementation=implementation
    )
    model.startprob_, model.transmat_, model.means_, model.covars_ = parameters
    model.n_features = parameters.means.shape[1]
    return model


def _build_statsmodels_model(parameters, observations):
    model = MarkovRegression(observations[:, 0], len(parameters.start), switching_variance=True)
    free_transitions = parameters.transitions[:, :-1].T
    return model, np.concatenate([free_transitions, parameters.means, parameters.covariances], axis=None)


def prepare_em_iteration(parameters, observations):
    """Each call runs one E-step and one M-step without input validation, and returns the new means."""

    def prepare_hmmlearn(implementation):
        model = _build_hmmlearn_model(parameters, implementation)

        def run_iteration():
            model.startprob_, model.transmat_, model.means_, model._covars_ = parameters
            model._do_mstep(model._do_estep(observations, None)[0])
            return model.means_

        return run_iteration

    return {
        "hmmlearn": prepare_hmmlearn("log"),
        "hmmlearn scaling": prepare_hmmlearn("scaling"),
        "dynamax": prepare_remote("dynamax_peer:prepare_em_iteration", tuple(parameters), observations),
    }


def prepare_mixture_iteration(parameters, observations):
    model = GaussianMixture(len(parameters.start), reg_covar=0)
    factors = np.linalg.inv(np.linalg.cholesky(parameters.covariances)).mT

    def run_iteration():
        model.weights_, model.means_, model.precisions_cholesky_ = parameters.start, parameters.means, factors
        model._m_step(observations, model._e_step(observations)[1])
        return model.means_

    return {"scikit-learn": run_iteration}


def prepare_inference_from_observations(parameters, observations):
    """Return calls by algorithm and peer, for filtered probabilities, smoothed probabilities and the Viterbi path."""
    model = _build_hmmlearn_model(parameters, "scaling")
    initial_distribution, transition_matrix = parameters[:2]

    def run_filter():
        # hmmlearn has no public filter, but its scaled forward pass computes the filtered probabilities.
        return _hmmc.forward_scaling(initial_distribution, transition_matrix, model._compute_likelihood(observations))[
            1
        ]

    calls = {
        "filter": {"hmmlearn": run_filter},
        "smoother": {"hmmlearn": lambda: model.predict_proba(observations)},
        "Viterbi": {"hmmlearn": lambda: model.predict(observations)},
    }
    for algorithm, peer_calls in calls.items():
        peer_calls["dynamax"] = prepare_remote(
            "dynamax_peer:prepare_inference_from_observations", algorithm, tuple(parameters), observations
        )
    if observations.shape[1] == 1:
        regression, packed_parameters = _build_statsmodels_model(parameters, observations)
        calls["filter"]["statsmodels"] = lambda: regression._filter(packed_parameters)[3].T
        calls["smoother"]["statsmodels"] = lambda: (
            regression.smooth(packed_parameters, return_raw=True).smoothed_marginal_probabilities.T
        )
    return calls


def prepare_inference_from_log_densities(initial_distribution, transition_matrix, log_densities):
    """Return calls by algorithm and peer, for the recursions alone."""

    def run_filter():
        return _hmmc.forward_scaling(initial_distribution, transition_matrix, np.exp(log_densities))[1]

    def run_smoother():
        densities = np.exp(log_densities)
        _, forward, scales = _hmmc.forward_scaling(initial_distribution, transition_matrix, densities)
        backward = _hmmc.backward_scaling(initial_distribution, transition_matrix, densities, scales)
        return forward * backward / scales[:, None]

    arguments = initial_distribution, transition_matrix, log_densities
    hmmlearn_calls = {"filter": run_filter, "smoother": run_smoother, "Viterbi": lambda: _hmmc.viterbi(*arguments)[1]}
    return {
        algorithm: {
            "hmmlearn": call,
            "dynamax": prepare_remote("dynamax_peer:prepare_inference_from_log_densities", algorithm, *arguments),
        }
        for algorithm, call in hmmlearn_calls.items()
    }
