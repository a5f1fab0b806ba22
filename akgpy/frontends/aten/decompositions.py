"""The operators that PyTorch spells out in others before akgpy sees them."""

import functools
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from akgpy.frontends.aten.rules import RULES, aten, overloads
from akgpy.frontends.aten.spellings import SPELLINGS

_BEYOND_THE_CORE = (
    aten._log_softmax_backward_data,
    aten._softmax_backward_data,
    aten.embedding_dense_backward,
    aten.gelu_backward,
    aten.leaky_relu,
    aten.native_dropout_backward,
    aten.native_group_norm,
    aten.nll_loss_forward,
    aten._addmm_activation,
    aten._batch_norm_no_update,
    aten.addmv,
    aten.as_strided_copy,
    aten.dist,
    aten.elu,
    aten.narrow_copy,
    aten.permute_copy,
    aten.rrelu_with_noise_backward,
    aten.tril_indices,
    aten.triu_indices,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_nearest2d,
    aten.upsample_trilinear3d,
    aten.view_copy,
)


def _for_floats(how: Any, *arguments: Any, dtype: Any = None, **options: Any) -> Any:
    """Spelled out, a step may round to the wrong side of an integer."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return how(*arguments, dtype=dtype, **options)
    return NotImplemented


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = dict(core_aten_decompositions()) | get_decompositions(_BEYOND_THE_CORE) | SPELLINGS
    for operator in (*overloads(aten.linspace), *overloads(aten.logspace)):
        table[operator] = functools.partial(_for_floats, table[operator])
    return {operator: how for operator, how in table.items() if operator not in RULES}
