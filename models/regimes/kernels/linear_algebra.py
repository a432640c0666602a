"""Small linear systems inside kernels: a NumPy call costs more than the solution, and Numba's solver needs SciPy.

Kernels in other files inline this module. After changing it, delete their cached `*.nbi` files.
"""

from regimes.arrays import Matrix, Vector
from regimes.kernels.compilation import kernel


@kernel
def solve_in_place(matrix: Matrix, rhs: Vector) -> None:
    """Solve `matrix (N, N) @ x = rhs (N,)` by Gaussian elimination with partial pivoting.

    Overwrites `rhs` with x and destroys `matrix`. If `matrix` is singular, x is not finite.
    """
    size = len(rhs)
    for column in range(size):
        pivot = column
        for row in range(column + 1, size):
            pivot = row if abs(matrix[row, column]) > abs(matrix[pivot, column]) else pivot
        rhs[column], rhs[pivot] = rhs[pivot], rhs[column]
        for j in range(column, size):
            matrix[column, j], matrix[pivot, j] = matrix[pivot, j], matrix[column, j]
        for row in range(column + 1, size):
            factor = matrix[row, column] / matrix[column, column]
            rhs[row] -= factor * rhs[column]
            for j in range(column + 1, size):
                matrix[row, j] -= factor * matrix[column, j]
    for row in range(size - 1, -1, -1):
        for j in range(row + 1, size):
            rhs[row] -= matrix[row, j] * rhs[j]
        rhs[row] /= matrix[row, row]
