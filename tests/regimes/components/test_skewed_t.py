"""The two-piece Student t, compared with SciPy, arch and numerical integration."""

import numpy as np
import pytest
from arch.univariate import SkewStudent
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

from regimes.components.emissions.skewed_t import SkewedT

VALUES = np.linspace(-9, 9, 61)
shapes = st.builds(
    lambda **fields: SkewedT(**fields),
    left_degrees_of_freedom=st.floats(3, 80),
    right_degrees_of_freedom=st.floats(3, 80),
    left_share=st.floats(0.2, 0.8),
)


def test_symmetric_case_matches_student_t():
    shape = SkewedT(left_degrees_of_freedom=5, right_degrees_of_freedom=5, left_share=0.5)
    oracle = stats.t(5, scale=np.sqrt(3 / 5))
    np.testing.assert_allclose(shape.compute_log_density(VALUES), oracle.logpdf(VALUES))
    np.testing.assert_allclose(shape.compute_cdf(VALUES), oracle.cdf(VALUES))


@pytest.mark.parametrize("skew", [-0.4, 0.25])
def test_equal_tails_match_hansen_skewed_t(skew):
    shape = SkewedT(left_degrees_of_freedom=6, right_degrees_of_freedom=6, left_share=(1 - skew) / 2)
    oracle = SkewStudent()
    expected = oracle.loglikelihood([6, skew], VALUES, np.ones_like(VALUES), individual=True)
    np.testing.assert_allclose(shape.compute_log_density(VALUES), expected)
    np.testing.assert_allclose(shape.compute_cdf(VALUES), oracle.cdf(VALUES, [6, skew]))


@settings(max_examples=12)
@given(shapes, st.floats(-4, 4))
def test_the_density_has_mean_zero_and_variance_one_and_integrates_to_the_cdf(shape, point):
    def integrate_moment(power, low, high):
        return quad(lambda z: z**power * np.exp(shape.compute_log_density(np.array(z))), low, high)[0]

    mode = -shape.compute_piece_parameters().mean / shape.compute_piece_parameters().deviation
    moments = [integrate_moment(power, -np.inf, mode) + integrate_moment(power, mode, np.inf) for power in range(3)]
    np.testing.assert_allclose(moments, [1, 0, 1], atol=1e-6)
    assert shape.compute_cdf(np.array(point)) == pytest.approx(
        shape.left_share + integrate_moment(0, mode, point), abs=1e-7
    )


@settings(max_examples=20)
@given(shapes, st.sampled_from(list(SkewedT.model_fields)))
def test_gradient_matches_finite_differences(shape, field):
    gradient, step = shape.differentiate_log_density(VALUES), 1e-6
    np.testing.assert_allclose(gradient.log_density, shape.compute_log_density(VALUES), atol=1e-10)
    grad_value = (shape.compute_log_density(VALUES + step) - shape.compute_log_density(VALUES - step)) / (2 * step)
    np.testing.assert_allclose(gradient.grad_value, grad_value, atol=1e-5)
    increased, decreased = (
        shape.model_copy(update={field: getattr(shape, field) + offset}) for offset in (step, -step)
    )
    field_change = np.subtract(increased.compute_piece_parameters(), decreased.compute_piece_parameters()) @ np.array(
        gradient.grad_pieces
    )
    np.testing.assert_allclose(
        field_change, increased.compute_log_density(VALUES) - decreased.compute_log_density(VALUES), atol=1e-10
    )


def test_draws_and_their_prefix_follow_the_cdf():
    shape = SkewedT(left_degrees_of_freedom=4, right_degrees_of_freedom=20, left_share=0.6)
    draws = shape.draw_samples(60_000, np.random.default_rng(0))
    assert stats.kstest(draws, shape.compute_cdf).pvalue > 0.01
    assert stats.kstest(draws[:500], shape.compute_cdf).pvalue > 0.01


@settings(max_examples=12)
@given(st.floats(2.2, 150))
def test_extreme_quantiles_match_student_t(degrees_of_freedom):
    shape = SkewedT(
        left_degrees_of_freedom=degrees_of_freedom, right_degrees_of_freedom=degrees_of_freedom, left_share=0.5
    )
    levels, ones = np.array([1e-5, 0.01, 0.3, 0.6, 0.99, 1 - 1e-5]), np.ones((6, 1))
    expected = 2 + 3 * stats.t(degrees_of_freedom, scale=np.sqrt(1 - 2 / degrees_of_freedom)).ppf(levels)
    np.testing.assert_allclose(
        shape.tabulate_cdf().compute_mixture_quantiles(levels, ones, 2 * ones, 3 * ones), expected, 1e-4, 1e-5
    )
