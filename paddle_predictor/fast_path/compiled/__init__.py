"""The Numba kernels of the fast path. Numba is imported on the first use of a name in `__init__.pyi`.

A network is a list of layers, and every layer is a convolution: a projection is one with `kernel_size=1`.

1. `tiling` cuts the valid tokens of a batch into tiles of a few tokens, so padding costs nothing.
2. `winograd` chooses how to convolve a tile. Winograd's algorithm maps the tile and the filter to at most
   eight points, multiplies them point by point and maps the products back. With `kernel_size=3` that takes
   8 multiplications for 6 tokens instead of 18.
3. `weights` transforms the filters and packs them in the order in which `matmul` reads them. `inference`
   caches packed weights, and a checksum on every call detects a changed weight.
4. `convolution` runs one chunk of tiles through the input transform, the matrix products, the output
   transform and `normalization` (ReLU, layer norm, dropout) while the chunk is in the CPU's cache.
5. The gradient of the input is the same convolution with the transposed filter. `weight_gradient` computes
   the gradient of the filter at the same points.

`inference` and `training` turn a pass into a `scheduler.Program`: a list of kernel calls, each split into
independent tasks, which the threads run in compiled code. No floating-point sum depends on which thread runs
a task or on the number of threads, so results are bitwise reproducible.

Sizes and addresses are run-time arguments, so each kernel is compiled once (`jit`). Kernels do not check
bounds unless `NUMBA_BOUNDSCHECK=1`; their callers validate the shapes.
"""

from paddle_predictor._utils import lazy

lazy.attach(__name__)
