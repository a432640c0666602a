"""The embedding problem: find a generator Q with exp(Q) = P (Israel, Rosenthal and Wei, 2001)."""

import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.linalg import expm, logm

from regimes.arrays import Matrix
from regimes.chains.analysis import ChainResult
from regimes.chains.continuous import ContinuousChain, build_generator
from regimes.errors import FieldValue, Note, RegimesError, Remedy
from regimes.markov.chain import MarkovChain
from regimes.notes import NoteModel

type _ComplexArray = NDArray[np.complex128]

_MATRIX_TOLERANCE = 1e-9
_EIGENVALUE_TOLERANCE = 1e-6
_MAX_BRANCHES = 2_000
_MAX_SEARCH_COST = 2e9  # branches × states³

_CONCLUSIONS = {True: "A generator exists", False: "No generator exists", None: "No generator was found"}
# Note code -> whether a generator exists, and why.
_OUTCOMES = {
    "principal_logarithm": (True, "the principal logarithm of the matrix has no negative rate"),
    "non_principal_logarithm": (True, "a non-principal logarithm of the matrix has no negative rate"),
    "non_positive_determinant": (False, "the determinant is zero or negative, but that of any P(t) is positive"),
    "reachable_with_zero_probability": (
        False,
        "{origin!r} → {target!r} has probability 0, but in continuous time every reachable state has a positive one",
    ),
    "negative_eigenvalue": (False, "the matrix has a simple negative eigenvalue, so it has no real logarithm"),
    "negative_rates": (False, "every logarithm of the matrix has a negative rate"),
    "too_many_logarithms": (None, "the principal logarithm is not a generator, and there are too many others to try"),
}


class Embedding(ChainResult, NoteModel):
    """The result of the search for a generator. Rates are per step of the transition matrix."""

    states: list[str]
    exists: bool | None = Field(description="None if no generator was found, but the search was not exhaustive")
    reason: Note = Field(description="The explanation of `exists`")
    generator: list[list[float]] | None = Field(description="A generator whose P(1) is the matrix")
    approximation: list[list[float]] | None = Field(
        description="If there is no `generator`: the principal logarithm, if real, with negative rates set to zero"
    )
    error: float | None = Field(description="The largest absolute difference between the matrix and P(1)")

    def chain(self, approximate: bool = False) -> ContinuousChain:
        """Return the continuous-time chain of the generator.

        Parameters
        ----------
        approximate : bool
            Use `approximation` if there is no exact generator.

        Returns
        -------
        ContinuousChain
            Its time unit is one step of the transition matrix.

        Raises
        ------
        RegimesError
            With code ``no_generator``, if there is no generator to use.
        """
        generator = self.generator or (self.approximation if approximate else None)
        if generator is None:
            remedies = (
                [Remedy("approximate", f"If an error of {self.error:.2g} is acceptable")] if self.approximation else []
            )
            # A result from a released pickle has a plain string.
            note = self.reason if isinstance(self.reason, Note) else Note(self.reason)
            raise RegimesError(note.cause, "no_generator", remedies, reason=note.code, error=self.error, **note.fields)
        return ContinuousChain(generator, self.states)


def find_generator(chain: MarkovChain) -> Embedding:
    """Search the real logarithms of a transition matrix for a generator, starting with the principal logarithm.

    Parameters
    ----------
    chain : MarkovChain
        The discrete-time chain.

    Returns
    -------
    Embedding
        A generator with rates per step of `chain`, or the reason why none was found and an approximation.
    """
    matrix = chain.matrix
    if np.linalg.matrix_rank(matrix) < len(matrix) or np.linalg.slogdet(matrix).sign < 0:
        return _build_embedding(chain, "non_positive_determinant", None)
    reachable = chain.hitting_probabilities > 0
    with warnings.catch_warnings(action="ignore"):  # SciPy warns about accuracy, which is checked below through P(1).
        logarithm = logm(matrix)
    is_real = bool(np.isfinite(logarithm).all() and np.abs(logarithm.imag).max() < _MATRIX_TOLERANCE)
    principal = _project_to_generator(logarithm.real, reachable) if is_real else None
    if principal is not None and _compute_embedding_error(principal, matrix) < _MATRIX_TOLERANCE:
        return _build_embedding(chain, "principal_logarithm", principal)
    if len(zero_entries := np.argwhere(reachable & (matrix == 0))):
        origin, target = (chain.states[index] for index in zero_entries[0])
        return _build_embedding(chain, "reachable_with_zero_probability", principal, origin=origin, target=target)

    eigenvalues, eigenvectors = np.linalg.eig(matrix)
    branch_ranges = [_compute_branch_range(eigenvalue, eigenvalues) for eigenvalue in eigenvalues]
    distances = np.abs(eigenvalues[:, None] - eigenvalues)
    multiplicity = (distances < _EIGENVALUE_TOLERANCE * np.abs(eigenvalues)).sum(axis=1)
    if ((eigenvalues.imag == 0) & (eigenvalues.real < 0) & (multiplicity == 1)).any():
        return _build_embedding(chain, "negative_eigenvalue", None)
    branch_count = math.prod(len(branches) for branches in branch_ranges)
    max_branch_count = min(_MAX_BRANCHES, _MAX_SEARCH_COST / len(matrix) ** 3)
    is_searchable = branch_count <= max_branch_count and np.linalg.cond(eigenvectors) < 1e8
    if is_searchable:
        for candidate in _enumerate_logarithms(eigenvalues, eigenvectors, branch_ranges):
            min_off_diagonal = (candidate + np.diag(np.full(len(matrix), np.inf))).min()
            if min_off_diagonal > -_EIGENVALUE_TOLERANCE:
                generator = _project_to_generator(candidate, reachable)
                if _compute_embedding_error(generator, matrix) < _MATRIX_TOLERANCE:
                    return _build_embedding(chain, "non_principal_logarithm", generator)
    # A repeated eigenvalue has a continuum of further logarithms, unless its bound excludes the non-principal branches.
    bounds = np.array([_compute_imaginary_bound(eigenvalue, eigenvalues) for eigenvalue in eigenvalues])
    has_continuum = (bounds[multiplicity > 1] >= math.pi).any()
    is_exhaustive = not has_continuum and (is_searchable or (bounds < math.pi).all())
    return _build_embedding(chain, "negative_rates" if is_exhaustive else "too_many_logarithms", principal)


def _build_embedding(chain: MarkovChain, outcome: str, generator: Matrix | None, **fields: FieldValue) -> Embedding:
    """Build the result for a key of `_OUTCOMES`. Unless that outcome is a success, `generator` is an approximation."""
    exists, explanation = _OUTCOMES[outcome]
    rows = None if generator is None else generator.tolist()
    return Embedding(
        states=list(chain.states),
        exists=exists,
        reason=Note(f"{_CONCLUSIONS[exists]}: {explanation.format(**fields)}.", outcome, (), **fields),
        generator=rows if exists else None,
        approximation=None if exists else rows,
        error=None if generator is None else _compute_embedding_error(generator, chain.matrix),
    )


def _compute_embedding_error(generator: Matrix, matrix: Matrix) -> float:
    return float(np.abs(expm(generator) - matrix).max())


def _project_to_generator(logarithm: Matrix, reachable: NDArray[np.bool_]) -> Matrix:
    """Set negative rates to zero, and also rounding noise, which would make an absorbing state transient."""
    return build_generator(np.where(reachable & (logarithm > 1e-14), logarithm, 0))


def _compute_imaginary_bound(eigenvalue: complex, eigenvalues: _ComplexArray) -> float:
    """Bound |Im z| for the eigenvalue z = log(`eigenvalue`) of any generator of a K-state matrix.

    With d = -Re z and the total exit rate r = -log det P, Runnenburg's wedge gives d / tan(π / K), and Gershgorin's
    disc gives sqrt(d (2 r - d)).
    """
    decay, total_rate = max(-math.log(abs(eigenvalue)), 0), -float(np.log(np.abs(eigenvalues)).sum())
    wedge_bound = decay / math.tan(math.pi / len(eigenvalues))
    return min(wedge_bound, math.sqrt(max(decay * (2 * total_rate - decay), 0))) + _EIGENVALUE_TOLERANCE


def _compute_branch_range(eigenvalue: complex, eigenvalues: _ComplexArray) -> range:
    """Return the k for which log(`eigenvalue`) + 2πik is within the bound. Of a conjugate pair, only one is varied."""
    if eigenvalue.imag <= 0:
        return range(1)
    bound, angle = _compute_imaginary_bound(eigenvalue, eigenvalues), np.angle(eigenvalue)
    return range(math.ceil((-bound - angle) / math.tau), math.floor((bound - angle) / math.tau) + 1)


def _enumerate_logarithms(
    eigenvalues: _ComplexArray, eigenvectors: _ComplexArray, branch_ranges: list[range]
) -> Iterator[Matrix]:
    """Yield the (K, K) real logarithm V diag(log λ + 2πik) V⁻¹ for each combination k of branches."""
    inverse, principal_logs = np.linalg.inv(eigenvectors), np.log(eigenvalues.astype(complex))
    for branches in itertools.product(*branch_ranges):
        # Adding 4πik to one eigenvalue and taking the real part equals adding 2πik to it and -2πik to its conjugate.
        yield ((eigenvectors * (principal_logs + 2j * math.tau * np.array(branches))) @ inverse).real
