"""Iterative projection: the update of the unmixing matrices for a given model of the sources' power.

The data enter only through the products of their channels, which are computed once and held as real
numbers. The sources' power and the weighted covariances are then one real matrix product each. The small
complex matrices have the frequency as their last axis, so that their algebra is vectorised across it.
"""

import torch

LOADING = 1e-5


def _pack(outer: torch.Tensor) -> torch.Tensor:
    """Hermitian matrices as real ones: the sum of a symmetric and an antisymmetric part loses nothing."""
    return outer.real + outer.imag


def _unpack(packed: torch.Tensor) -> torch.Tensor:
    """Twice the Hermitian matrices, on the first two axes, that were packed."""
    flipped = packed.transpose(0, 1)
    return torch.complex(packed + flipped, packed - flipped)


def _invert_(matrices: torch.Tensor) -> torch.Tensor:
    """Invert positive definite matrices, on the first two axes, in place. They need no pivoting."""
    for i in range(len(matrices)):
        scale = matrices[i, i].real.clamp_min(1e-20).reciprocal()
        column = matrices[:, i].clone()
        matrices[:, i] = 0
        matrices[i, i] = 1
        row = matrices[i] * scale
        matrices.addcmul_(column[:, None], row, value=-1)
        matrices[i] = row
    return matrices


class Demixer:
    """Unmixing `rows` (sources, dims, bins) for white spectra, improved a step at a time.

    Dimensions beyond the sources are a stationary background that is uncorrelated with the sources.
    """

    def __init__(self, white: torch.Tensor, rows: torch.Tensor) -> None:
        n_bins, self.n_dims, n_frames = white.shape
        self.rows = rows.permute(1, 2, 0).contiguous()
        real, imag = white.real.contiguous(), white.imag.contiguous()
        products = (real + imag)[:, :, None] * real[:, None]
        self.products = products.addcmul_((imag - real)[:, :, None], imag[:, None]).view(n_bins, -1, n_frames)

    def matrices(self) -> torch.Tensor:
        """The unmixing matrices, shaped (bins, sources, dims)."""
        return self.rows.permute(2, 0, 1)

    def columns(self) -> torch.Tensor:
        """The pseudo-inverse of the rows, transposed: how each source appears in the white spectra."""
        conjugate = self.rows.conj().resolve_conj()
        gram = (conjugate[:, None] * self.rows).sum(2)
        gram.diagonal().mul_(1 + LOADING)
        return (_invert_(gram)[:, :, None] * conjugate).sum(1)

    def power(self) -> torch.Tensor:
        """The power of the sources, shaped (bins, sources, frames). Its mean over frames is 1."""
        forms = _pack(self.rows.conj()[:, :, None] * self.rows[:, None]).flatten(1, 2)
        return torch.bmm(forms.permute(2, 0, 1).contiguous(), self.products)

    def update(self, weights: torch.Tensor) -> None:
        """One sweep over the sources. `weights` are their inverse variances, shaped like their power."""
        packed = torch.bmm(weights, self.products.mT).permute(2, 1, 0).contiguous()
        packed = packed.unflatten(0, (self.n_dims, self.n_dims))
        diagonal = packed.diagonal()
        packed /= diagonal.sum(-1) + 1e-20
        diagonal += LOADING
        inverses = _invert_(_unpack(packed))
        columns = self.columns()
        for k in range(len(self.rows)):
            row = (inverses[:, :, k] * columns[k]).sum(1).conj().resolve_conj()
            row *= torch.view_as_real(row).square().sum(0).sum(-1).rsqrt()
            self.rows[k] = row
            # Sherman-Morrison keeps the columns the inverse of the rows.
            gains = (columns * row).sum(1)
            column = columns[k] / gains[k]
            columns.addcmul_(gains[:, None], column, value=-1)
            columns[k] = column
