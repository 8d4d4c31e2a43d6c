"""Kernel methods."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from modelkiln.models.catalog.base import (
    SUPERVISED,
    Algorithm,
    Classifier,
    ClassWeight,
    Count,
    FeatureSpec,
    Grid,
    NonNegative,
    Positive,
    Size,
    either,
)
from modelkiln.models.common.errors import Invalid

Length = Annotated[float, Field(gt=0, le=1e100)]


class KernelMethod(Algorithm):
    """The parameters that all kernel methods share."""

    exact_rows: ClassVar[int]
    """The most rows that are solved exactly unless `exact` says otherwise."""
    shift_invariant_kernels: ClassVar[tuple[str, ...]] = ("rbf", "ard")
    """The kernels under which adding a constant to a column changes no answer."""

    kernel: Literal["linear", "poly", "rbf", "sigmoid", "ard"] = "rbf"
    """x·z, (γ x·z + coef0)^degree, exp(−γ |x − z|²), tanh(γ x·z + coef0) or exp(−½ (x − z)ᵀ Σ⁻¹ (x − z))."""
    gamma: Positive | None = None
    """Default: 1 ÷ (the number of features × their variance)."""
    degree: int = Field(3, ge=1, le=20)
    """The degree of `poly`."""
    coef0: float | None = Field(None, ge=-1e6, le=1e6)
    """Default: 1 for `poly` and 0 for `sigmoid`."""
    length_scales: Annotated[
        list[Length] | dict[str, Length] | None,
        either("a list of numbers above 0, or an object from feature to such a number"),
    ] = None
    """For `ard`: the square roots of a diagonal Σ in data units, by position or name. Default: learned."""
    covariance: list[list[float]] | None = Field(None, min_length=1, max_length=2000)
    """For `ard`: a full Σ in the data's own units."""
    exact: bool | None = None
    """`false` for the Nyström approximation. Default: exact unless there are many rows."""
    landmarks: int = Field(1000, ge=1, le=10_000)
    """The rows that the Nyström approximation is built on."""

    @model_validator(mode="after")
    def _check_ard_parameters(self) -> Self:
        given = [name for name in ("length_scales", "covariance") if getattr(self, name) is not None]
        if given and self.kernel != "ard":
            raise ValueError(f'`{given[0]}` belongs to the `ard` kernel. Set `kernel` to "ard"')
        if len(given) > 1:
            raise ValueError("give `length_scales` or `covariance`, not both")
        if self.kernel == "ard" and self.gamma:
            raise ValueError("the `ard` kernel has `length_scales` in place of `gamma`")
        if self.covariance and not _is_covariance(self.covariance):
            raise ValueError("`covariance` must be a square matrix, symmetric and positive definite")
        return self

    @property
    def feature_spec(self) -> FeatureSpec:
        ignored = self.kernel in self.shift_invariant_kernels
        return replace(super().feature_spec, origin="ignored" if ignored else "matters")

    def is_exact(self, rows: int, classes: int = 0) -> bool:
        """Whether a fit of this size uses the whole kernel matrix, and not the Nyström approximation."""
        return rows <= self.exact_rows if self.exact is None else self.exact

    def basis_size(self, size: Size) -> int:
        """How many functions the answer is a sum of, at most."""
        if self.is_exact(size.rows, size.classes):
            return size.rows
        return size.features if self.kernel == "linear" else min(self.landmarks, size.rows)

    def check(self, size: Size) -> None:
        super().check(size)
        for name in "length_scales", "covariance":
            given = getattr(self, name)
            if isinstance(given, list) and len(given) > size.features:
                raise Invalid(f"`params.{name}` is for {len(given)} features, and there are {size.features}.")

    def memory(self, size: Size) -> int:
        return super().memory(size) + 4 * 8 * self.basis_size(size) ** 2

    def seconds(self, size: Size) -> float:
        basis = self.basis_size(size)
        return size.rows * basis * (2e-8 + 1e-10 * (size.features + basis)) + self._length_scale_seconds

    @property
    def _length_scale_seconds(self) -> float:
        learned = self.kernel == "ard" and not (self.length_scales or self.covariance)
        return 2 if learned else 0

    def search_space(self, size: Size) -> Grid:
        if self.kernel == "rbf":
            usual = 1 / (size.features * size.variance)
            # The default is the middle one, which is where a search takes itself to start.
            return {"gamma": [float(f"{factor * usual:.2g}") for factor in (1 / 16, 1 / 4, 1, 4, 16)]}
        return {"degree": [2, 3, 4]} if self.kernel == "poly" else {}


def _is_covariance(rows: list[list[float]]) -> bool:
    if any(len(row) != len(rows) or row[i] <= 0 for i, row in enumerate(rows)):
        return False
    deviations = np.sqrt(np.diag(rows))
    with np.errstate(all="ignore"):
        matrix = np.array(rows) / deviations / deviations[:, None]
    symmetric = np.abs(matrix).max() < 2 and np.allclose(matrix, matrix.T)
    return bool(symmetric and np.linalg.eigvalsh(matrix)[0] > 1e-12)


class Svm(Classifier, KernelMethod):
    """A soft-margin support vector machine; for regression, with the ε-insensitive loss."""

    name = "svm"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.kernel.svm:train"
    weighs_rows = True
    calibrates = True
    exact_rows = 20_000
    shift_invariant_kernels = ("rbf", "ard", "linear")

    C: Positive = 1
    """The cost of a row inside the margin; a large one gives the hard margin."""
    epsilon: NonNegative | None = None
    """The error that regression ignores, in the target's units. Default: a tenth of its deviation."""
    class_weight: ClassWeight = None

    def is_exact(self, rows: int, classes: int = 0) -> bool:
        # The exact machine has a weight for each row and class, and the approximate one for each landmark
        # and pair of classes. With many classes the exact one is thus the smaller, and the quicker to fit.
        smaller = self.kernel != "linear" and 2 * rows <= self.landmarks * classes
        return super().is_exact(rows) or (self.exact is None and smaller)

    def memory(self, size: Size) -> int:
        pairs, basis = size.classes * (size.classes - 1) // 2, self.basis_size(size)
        if self.is_exact(size.rows, size.classes):  # LIBSVM computes the kernel as it goes
            return Algorithm.memory(self, size) + 4 * 8 * size.rows * size.classes + 400 * pairs
        return super().memory(size) + 4 * size.rows * basis + 6 * 8 * pairs * basis

    def seconds(self, size: Size) -> float:
        pairs = max(size.classes * (size.classes - 1) // 2, 1)
        if not self.is_exact(size.rows, size.classes):
            return 2 * super().seconds(size) + pairs
        solving: float = size.rows**2 * (2e-8 + 1e-9 * size.features) * max(self.C, 1) ** 0.3
        return solving + 1e-6 * pairs * size.rows + self._length_scale_seconds

    def search_space(self, size: Size) -> Grid:
        if self.kernel == "linear":
            return {"C": [0.01, 0.1, 1, 10]}
        return {"C": [0.1, 1, 10, 100]} | super().search_space(size)


class KernelRidge(KernelMethod):
    """Kernel ridge regression by the dual solution a = (K + ridge · I)⁻¹ t, with t centred."""

    name = "kernel_ridge"
    tasks = ("regression",)
    trainer = "modelkiln.training.algorithms.kernel.kernel_ridge:train"
    weighs_rows = True
    exact_rows = 5000

    ridge: NonNegative | None = None
    """The penalty. Default: the power of √10 with the least cross-validated error."""

    def seconds(self, size: Size) -> float:
        choosing_ridge = 2e-9 * min(size.rows, 1000) ** 3 if self.ridge is None else 0
        return super().seconds(size) + choosing_ridge

    def search_space(self, size: Size) -> Grid:
        return super().search_space(size) or {"ridge": [100, 10, 1, 0.1, 0.01, 0.001]}


class Rvm(Classifier, KernelMethod):
    """A relevance vector machine: sparse Bayesian learning by the fast marginal-likelihood method."""

    name = "rvm"
    tasks = SUPERVISED
    trainer = "modelkiln.training.algorithms.kernel.rvm:train"
    weighs_rows = True
    exact_rows = 3000

    landmarks: int = Field(500, ge=1, le=10_000)
    """The rows that may become relevance vectors under the approximation."""
    max_iterations: Count = 10_000
    """The most times that a vector is added, reweighted or deleted; with many classes, for each."""

    def basis_size(self, size: Size) -> int:
        return size.rows if self.is_exact(size.rows, size.classes) else min(self.landmarks, size.rows)

    def memory(self, size: Size) -> int:
        return super().memory(size) + 8 * size.rows * self.basis_size(size)

    def seconds(self, size: Size) -> float:
        machines = size.classes if size.classes > 2 else 1
        return super().seconds(size) + machines * (0.2 + 1e-6 * size.rows * self.basis_size(size))


class KernelPca(KernelMethod):
    """Kernel principal components: the leading eigenvectors of the centred Gram matrix."""

    name = "kernel_pca"
    tasks = ("projection",)
    operations = ("project",)
    trainer = "modelkiln.training.algorithms.kernel.kernel_pca:train"
    shift_invariant_kernels = ("rbf", "ard", "linear")
    exact_rows = 5000

    components: Count = 2
    """How many coordinates each row gets."""

    def check(self, size: Size) -> None:
        super().check(size)
        most = self.basis_size(size)
        if self.components > most:
            raise Invalid(
                f"`params.components` is {self.components}, and there are at most {most:,}: as many as rows "
                "or, under the Nyström approximation, `params.landmarks`."
            )

    def search_space(self, size: Size) -> Grid:
        return {}
