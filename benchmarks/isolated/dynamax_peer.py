"""dynamax in float64 on one thread. Each `prepare_*` function returns a JIT-compiled call without parameters.

`parameters` is the tuple (initial distribution, transition matrix, means, covariances).
"""

import os

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from dynamax import hidden_markov_model as dynamax

jax.config.update("jax_enable_x64", True)


def _build_model(parameters):
    model = dynamax.GaussianHMM(*parameters[2].shape, initial_probs_concentration=1.0001)
    names = "initial_probs", "transition_matrix", "emission_means", "emission_covariances"
    return model, *model.initialize(**dict(zip(names, map(jax.numpy.asarray, parameters), strict=True)))


def _compile_call(function, *arguments):
    """Move `arguments` to the device in advance. The call's result stays on the device."""
    function, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(function(*arguments))


def prepare_em_iteration(parameters, observations):
    """The call runs one E-step and one M-step, and returns the new means."""
    model, model_parameters, properties = _build_model(parameters)

    def run_iteration(current, batch):
        statistics, _ = jax.vmap(lambda sequence: model.e_step(current, sequence))(batch)
        return model.m_step(current, properties, statistics, model.initialize_m_step_state(current, properties))[0]

    compiled = _compile_call(run_iteration, model_parameters, observations[None])
    return lambda: compiled().emissions.means


def prepare_inference_from_observations(algorithm, parameters, observations):
    model, model_parameters, _ = _build_model(parameters)
    functions = {
        "filter": lambda *arguments: model.filter(*arguments).filtered_probs,
        "smoother": lambda *arguments: model.smoother(*arguments).smoothed_probs,
        "Viterbi": model.most_likely_states,
    }
    return _compile_call(functions[algorithm], model_parameters, observations)


def prepare_inference_from_log_densities(algorithm, initial_distribution, transition_matrix, log_densities):
    functions = {
        "filter": lambda *arguments: dynamax.hmm_filter(*arguments).filtered_probs,
        "smoother": lambda *arguments: dynamax.hmm_smoother(*arguments).smoothed_probs,
        "Viterbi": dynamax.hmm_posterior_mode,
    }
    return _compile_call(functions[algorithm], initial_distribution, transition_matrix, log_densities)
