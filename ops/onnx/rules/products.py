"""Rules for matrix products, and for the Fourier transform, which is computed as one."""

import numpy as np

from wgpu_backend.errors import ValidationError

from ...graph.products import einsum, matmul
from ...graph.value import Value
from .table import Options, lowers

# The transform is a product with a matrix of this many rows and columns, at most.
MAX_DFT_LENGTH = 4096


@lowers("MatMul")
def _matmul(_: Options, src: Value, other: Value) -> Value:
    return matmul(src, other)


@lowers("Gemm")
def _gemm(options: Options, src: Value, other: Value, addend: Value | None = None) -> Value:
    """Multiply, scale and add. A later pass folds constant factors into the weights and bias."""

    def scaled(value: Value, factor: float) -> Value:
        if factor == 1:
            return value
        if value.data is not None:
            return value.new_constant(value.data.astype(np.float32) * factor)
        return value * factor

    src = src.moveaxis(-1, -2) if options["transA"] and src.rank > 1 else src
    other = other.moveaxis(-1, -2) if options["transB"] else other
    result = scaled(matmul(src, other), options["alpha"])
    if addend is None or options["beta"] == 0:
        return result
    return result + scaled(addend, options["beta"])


@lowers("Einsum")
def _einsum(options: Options, *values: Value) -> Value:
    return einsum(options["equation"], *values)


@lowers("DFT", parameters={1: "dft_length", 2: "axis"})
def _fourier_transform(options: Options, src: Value) -> Value:
    """Transform along an axis. The last axis has the real part, and perhaps the imaginary one."""
    axis, is_inverse = src.axis(options.number("axis", -2)), options["inverse"]
    size, parts = src.shape[axis], src.shape[-1]
    is_to_real = is_inverse and options["onesided"]
    length = options.number("dft_length", 2 * (size - 1) if is_to_real else size)
    if (longest := max(size, length)) > MAX_DFT_LENGTH:
        raise ValidationError(f"its length is {longest:,}; the most is {MAX_DFT_LENGTH:,}.")
    basis = np.eye(size)[:, None] * np.array([1, 1j])[:parts, None]
    transform = np.fft.irfft if is_to_real else np.fft.ifft if is_inverse else np.fft.fft
    spectra = transform(basis, length)
    spectra = spectra[..., : length // 2 + 1] if options["onesided"] and not is_inverse else spectra
    matrix = np.stack([spectra] if is_to_real else [spectra.real, spectra.imag], -1)
    rows = src.moveaxis(axis, -2)
    weights = src.new_constant(matrix.reshape(size * parts, -1).astype(np.float32))
    result = matmul(rows.reshape(*rows.shape[:-2], size * parts), weights)
    return result.reshape(*rows.shape[:-2], *matrix.shape[2:]).moveaxis(-2, axis)
