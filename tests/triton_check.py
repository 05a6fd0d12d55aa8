"""Check the Triton kernels: `interpret` them on the CPU, `compile` them, or run them on `cuda`.

Triton chooses its mode when it is imported, so each needs a process of its own.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from kanlab.models import triton_spline
from kanlab.models.backends import triton_kernels
from kanlab.models.bspline import Basis
from kanlab.models.spline import sum_edges
from kanlab.numerics.jet import VALUE, Channels, Jet

MODE = sys.argv[1]
DEVICE = "cuda" if MODE == "cuda" else "cpu"
TYPES = {torch.float64: "*fp64", torch.float32: "*fp32", torch.int32: "*i32"}


class Compiler:
    """A kernel's substitute, which compiles each call for an H100."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments, **constants):
        values = dict(zip(self.kernel.arg_names, arguments, strict=False))
        constants |= {name: v for name, v in values.items() if v is None or isinstance(v, bool)}
        signature = {
            name: TYPES[v.dtype] if torch.is_tensor(v) else "i32" for name, v in values.items()
        }
        signature |= dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(self.kernel, signature, constants)
        assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]


def check_layer(basis, channels, output_count, dtype):
    if not basis.uniform:
        basis.set_knots(basis.knots + 0.1 * torch.rand_like(basis.knots))
    basis, like = basis.to(DEVICE, dtype), {"device": DEVICE, "dtype": dtype}
    data = torch.randn(2, 150, len(channels), 3, **like, requires_grad=True)
    weights = torch.randn(2, 3, output_count, len(basis), **like, requires_grad=True)
    cotangent, x = torch.randn(*data.shape[:3], output_count, **like), Jet(data, channels)
    results = []
    for apply in (triton_spline.apply_spline, sum_edges):
        y = apply(x, weights, basis).data
        results.append([y, *torch.autograd.grad(y, [data, weights], cotangent)])
    # As in a Jacobian, the rows are strided and hold other columns too.
    matrix = torch.ones(2, 300, 5 + weights[0].numel(), **like)
    x = Jet(data.detach(), channels)
    triton_spline.add_jacobian(
        x, cotangent, basis, matrix[:, ::2, 5:].unflatten(2, weights.shape[1:])
    )
    features, expected = basis(x).data.unflatten(3, (3, -1)), torch.ones_like(matrix)
    expected[:, ::2, 5:] += torch.einsum("sncib,snco->sniob", features, cotangent).flatten(2)
    for actual, value in zip([*results[0], matrix], [*results[1], expected], strict=True):
        assert (
            MODE == "compile"
            or (actual - value).norm() < 300 * torch.finfo(dtype).eps * value.norm()
        )


torch.manual_seed(0)
if MODE == "compile":
    triton_kernels.forward, triton_kernels.backward = map(
        Compiler, (triton_kernels.forward, triton_kernels.backward)
    )
check_layer(Basis(4, 5, tanh=True), Channels.hessian(2), 5, torch.float64)
check_layer(Basis(5, 3, outside="zero", knot_shape=(2, 3)), VALUE, 1, torch.float32)
if MODE != "compile":
    check_layer(Basis(6, 1, outside="constant"), Channels.laplacian(3, 2), 9, torch.float64)
