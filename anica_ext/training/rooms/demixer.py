"""Iterative projection: the update of the unmixing matrices for a given model of the sources' power.

The data enter only through the products of their channels, which are computed once and held as real
numbers. The sources' power and the weighted covariances are then one real matrix product each. The small
complex matrices have the frequency as their last axis, so that their algebra is vectorised across it.
"""

import torch

from .microphones import BINS_AT_ONCE

LOADING = 1e-5
# Weak directions cancel more echo, but a free hand with them also cancels part of the source itself.
SPARE_LOADING = 0.03


def _squared(values: torch.Tensor) -> torch.Tensor:
    return values.real.square() + values.imag.square()


def _pack(outer: torch.Tensor) -> torch.Tensor:
    """Hermitian matrices as real ones: the sum of a symmetric and an antisymmetric part loses nothing."""
    return outer.real + outer.imag


def _unpack(packed: torch.Tensor) -> torch.Tensor:
    """Twice the Hermitian matrices, on the first two axes, that were packed."""
    flipped = packed.transpose(0, 1)
    return torch.complex(packed + flipped, packed - flipped)


def _solve(matrices: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Gauss-Jordan elimination on the first two axes. The matrices are positive definite: no pivoting."""
    both = torch.cat([matrices, right], 1)
    for i in range(len(both)):
        rest = both[:, i + 1 :]
        row = rest[i] * both[i, i].real.clamp_min(1e-20).reciprocal()
        rest.addcmul_(both[:, i, None], row, value=-1)
        rest[i] = row
    return both[:, len(both) :]


class Demixer:
    """Unmixing matrices for white spectra, improved a step at a time. Their rows have unit length.

    Dimensions beyond the sources are a stationary background that is uncorrelated with the sources.
    """

    def __init__(self, white: torch.Tensor, start: torch.Tensor) -> None:
        n_bins, n_dims, n_frames = white.shape
        self.matrices = start
        products = white.real.new_empty(n_bins, n_dims, n_dims, n_frames)
        for part, packed in zip(white.split(BINS_AT_ONCE), products.split(BINS_AT_ONCE), strict=True):
            real, imag = part.real.contiguous(), part.imag.contiguous()
            torch.mul((real + imag)[:, :, None], real[:, None], out=packed)
            packed.addcmul_((imag - real)[:, :, None], imag[:, None])
        self._products = products.view(n_bins, -1, n_frames)
        self._loading = products.new_full((n_dims,), LOADING)
        self._loading[start.shape[1] :] = SPARE_LOADING

    @property
    def matrices(self) -> torch.Tensor:
        """Shaped (bins, sources, dims)."""
        return self._rows.permute(2, 0, 1)

    @matrices.setter
    def matrices(self, matrices: torch.Tensor) -> None:
        self._rows = matrices.permute(1, 2, 0).contiguous()

    def mixing(self) -> torch.Tensor:
        """How each source appears in the white spectra, shaped (bins, dims, sources)."""
        return self._columns().permute(2, 1, 0)

    def power(self) -> torch.Tensor:
        """The power of the sources, shaped (bins, sources, frames). Its mean over frames is 1."""
        forms = [_pack(row.conj()[:, None] * row).flatten(0, 1).T for row in self._rows]
        return torch.bmm(torch.stack(forms, 1), self._products).clamp_min_(0)

    def update(self, variances: torch.Tensor) -> torch.Tensor:
        """Improve each source in turn, and return the mean squared sine of the angle that the rows turned.

        `variances` broadcast to the shape of the power, and are overwritten.
        """
        weights = variances.reciprocal_().expand(len(self._products), -1, -1)
        packed = torch.bmm(weights, self._products.mT).flatten(1).T.contiguous()
        packed = packed.unflatten(0, (len(self._rows), len(self._loading), -1))
        diagonal = packed.diagonal(dim1=1, dim2=2)
        packed /= diagonal.sum(-1)[:, None, None] + 1e-20
        diagonal += self._loading
        columns, before = self._columns(), self._rows.clone()
        for k in range(len(self._rows)):
            row = _solve(_unpack(packed[k]), columns[k, :, None])[:, 0].conj().resolve_conj()
            row *= _squared(row).sum(0).rsqrt()
            self._rows[k] = row
            # Sherman-Morrison keeps the columns the inverse of the rows.
            gains = (columns * row).sum(1)
            column = columns[k] / gains[k]
            columns.addcmul_(gains[:, None], column, value=-1)
            columns[k] = column
        return (1 - _squared((before.conj() * self._rows).sum(1))).mean().clamp_min(0)

    def _columns(self) -> torch.Tensor:
        """The pseudo-inverse of the rows, transposed to their shape."""
        conjugate = self._rows.conj().resolve_conj()
        gram = torch.stack([(row * self._rows).sum(1) for row in conjugate])
        gram.diagonal().add_(LOADING)
        return _solve(gram, conjugate)
