"""Rotations as unit quaternions `[..., 4]`, in the order w, x, y, z."""

import torch
from torch import Tensor


def _stacked(*parts: Tensor) -> Tensor:
    # Each component stays contiguous, so that the next product runs on vector instructions.
    return torch.stack(parts).movedim(0, -1)


def normalised(vectors: Tensor) -> Tensor:
    """With the length 1 along the last axis. Zero stays zero."""
    return vectors * (vectors * vectors).sum(-1, keepdim=True).clamp(min=1e-20).rsqrt()


def multiply(first: Tensor, second: Tensor) -> Tensor:
    """The rotation `second`, and then `first`."""
    (w, x, y, z), (s, i, j, k) = first.unbind(-1), second.unbind(-1)
    return _stacked(
        w * s - x * i - y * j - z * k,
        w * i + x * s + y * k - z * j,
        w * j - x * k + y * s + z * i,
        w * k + x * j - y * i + z * s,
    )


def inverse(rotation: Tensor) -> Tensor:
    """The rotation that undoes this one."""
    return torch.cat([rotation[..., :1], -rotation[..., 1:]], -1)


def rotate(rotation: Tensor, vectors: Tensor) -> Tensor:
    """Vectors `[..., 3]`, rotated."""
    (w, x, y, z), (a, b, c) = rotation.unbind(-1), vectors.unbind(-1)
    i, j, k = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
    return _stacked(a + w * i + y * k - z * j, b + w * j + z * i - x * k, c + w * k + x * j - y * i)


def about(axis: Tensor, angle: Tensor) -> Tensor:
    """The rotations by `[...]` radians about one unit vector."""
    half = angle[..., None] / 2
    return torch.cat([half.cos(), half.sin() * axis], -1)


def from_vector(vectors: Tensor) -> Tensor:
    """From modified Rodrigues parameters times 4, which for small turns are rotation vectors.

    They reach every rotation, and are smooth at zero.
    """
    x, y, z = vectors.unbind(-1)
    scale = 8 / (16 + x * x + y * y + z * z)
    return _stacked(4 * scale - 1, x * scale, y * scale, z * scale)


def to_vector(rotation: Tensor) -> Tensor:
    """The inverse of `from_vector`, by the shorter way round."""
    w = rotation[..., :1]
    return rotation[..., 1:] * torch.where(w < 0, -4.0, 4.0) / (1 + w.abs())


def to_matrix(rotation: Tensor) -> Tensor:
    """`[..., 3, 3]`, whose columns are the rotated axes."""
    axes = torch.eye(3, dtype=rotation.dtype, device=rotation.device)
    return rotate(rotation[..., None, :], axes).mT


def interpolate(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
    """Part of the way between two near rotations."""
    same_side = torch.where((start * end).sum(-1, keepdim=True) < 0, -end, end)
    return normalised(torch.lerp(start, same_side, share))


def mean(rotations: Tensor) -> Tensor:
    """Over the first axis, whatever the signs (Markley et al., 2007)."""
    products = torch.einsum("n...i,n...j->...ij", rotations, rotations)
    return torch.linalg.eigh(products).eigenvectors[..., -1]
