"""The operators that PyTorch spells out in others before akgpy sees them."""

import functools
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from akgpy.frontends.aten.rules import RULES, aten

_BEYOND_THE_CORE = (
    aten._adaptive_avg_pool2d,
    aten._log_softmax_backward_data,
    aten._softmax_backward_data,
    aten.embedding_dense_backward,
    aten.gelu_backward,
    aten.leaky_relu,
    aten.max_pool2d_with_indices_backward,
    aten.native_dropout_backward,
    aten.native_group_norm,
    aten.nll_loss_backward,
    aten.nll_loss_forward,
)


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = dict(core_aten_decompositions()) | get_decompositions(_BEYOND_THE_CORE)
    return {operator: how for operator, how in table.items() if operator not in RULES}
