"""Functions of distance and angle."""

from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocdata.frames import Array

_STENCIL = np.arange(-2, 4)
# Row p, column k: the coefficient of t**p in the polynomial that is 1 at _STENCIL[k] and 0 at the others.
_LAGRANGE = np.linalg.inv(np.vander(_STENCIL, increasing=True))


class Gaussians(nn.Module):
    """Evenly spaced Gaussians, each as wide as the spacing."""

    offset: Tensor

    def __init__(self, count: int, cutoff: float) -> None:
        super().__init__()
        self.register_buffer("offset", torch.linspace(0.0, cutoff, count))
        self.width = cutoff / (count - 1)

    def forward(self, distances: Tensor) -> Tensor:
        with torch.no_grad():
            # Far tails are held at 1e-14: denormal numbers would slow every product that they enter.
            scaled = ((distances[:, None] - self.offset) / self.width).clamp_(-8, 8)
            values = (scaled * scaled).mul_(-0.5).exp_()
            slopes = scaled.mul_(values).div_(-self.width)
        return _WithSlopes.apply(distances, values, slopes)


class Interpolation:
    """Reads smooth functions of distance, and their slopes, from tables of their values at `knots`."""

    def __init__(self, distances: Tensor, cutoff: float, intervals: int) -> None:
        self._distances = distances
        scaled = distances.detach().double() * (intervals / cutoff)
        interval = scaled.floor().clamp_(max=intervals - 1)
        exponents = torch.arange(len(_STENCIL), device=distances.device)
        powers = torch.linalg.vander(scaled - interval, N=len(_STENCIL))
        lagrange = torch.as_tensor(_LAGRANGE, device=distances.device)
        self._rows = interval.long()[:, None] + exponents
        self._weights = (powers @ lagrange).to(distances.dtype)
        slopes = powers[:, :-1] @ (lagrange * exponents[:, None])[1:] * (intervals / cutoff)
        self._slope_weights = slopes.to(distances.dtype)

    @staticmethod
    def knots(cutoff: float, intervals: int) -> Array:
        return np.arange(_STENCIL[0], intervals + _STENCIL[-1]) * (cutoff / intervals)

    def __call__(self, table: Tensor) -> Tensor:
        """[distances, C] from `table` [knots, C]."""
        values, slopes = (
            F.embedding_bag(self._rows, table, mode="sum", per_sample_weights=weights)
            for weights in (self._weights, self._slope_weights)
        )
        return _WithSlopes.apply(self._distances, values, slopes)


class _WithSlopes(torch.autograd.Function):
    """Functions of distance whose slopes are known. Forces and their training need no second derivative."""

    @staticmethod
    def forward(context: Any, distances: Tensor, values: Tensor, slopes: Tensor) -> Tensor:
        context.save_for_backward(slopes)
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return (gradient * context.saved_tensors[0]).sum(1), gradient, None


def envelope(scaled: Tensor, exponent: int) -> Tensor:
    """DimeNet's 1/x, bent so that it and its first two derivatives vanish at x = 1."""
    p = exponent + 1
    polynomial = (-p * (p + 1) / 2 * scaled + p * (p + 2)) * scaled - (p + 1) * (p + 2) / 2
    return 1 / scaled + scaled**exponent * polynomial


@cache
def bessel_table(orders: int, roots: int, intervals: int) -> Array:
    """[knots, orders × roots] the spherical Bessel functions that vanish at 1, each of unit norm."""
    from scipy.optimize import brentq
    from scipy.special import spherical_jn

    knots = Interpolation.knots(1.0, intervals)
    zeros = np.pi * np.arange(1, orders + roots)
    columns = []
    for order in range(orders):
        if order:  # the zeros of one order lie between those of the order before
            zeros = np.array([brentq(partial(spherical_jn, order), *ends) for ends in pairwise(zeros)])
        values = spherical_jn(order, np.abs(knots)[:, None] * zeros[:roots])
        values[knots < 0] *= (-1) ** order
        columns.append(values * np.sqrt(2) / np.abs(spherical_jn(order + 1, zeros[:roots])))
    return np.concatenate(columns, axis=1)


def legendre(cosines: Tensor, mask: Tensor, orders: int) -> Tensor:
    """[A, B, orders, C] Legendre polynomials of `cosines` [A, B, C], and zero where `mask` is."""
    with torch.no_grad():
        values, slopes = [mask, cosines * mask], [torch.zeros_like(mask), mask]
        for n in range(1, orders - 1):
            values.append(
                (cosines * values[n]).mul_((2 * n + 1) / (n + 1)).sub_(values[n - 1], alpha=n / (n + 1))
            )
            if cosines.requires_grad:
                slopes.append(slopes[n - 1].add(values[n], alpha=2 * n + 1))
    stacked = torch.stack(values[:orders], dim=2)
    if not cosines.requires_grad:
        return stacked
    with_slopes = _WithSlopes.apply(
        cosines.flatten(0, 1), stacked.flatten(0, 1), torch.stack(slopes[:orders], dim=2).flatten(0, 1)
    )
    return with_slopes.view_as(stacked)
