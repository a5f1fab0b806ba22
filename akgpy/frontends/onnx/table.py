"""The rule for each operator of the standard domain that is not expanded into its function."""

from akgpy.frontends.onnx import (
    control,
    indexing,
    networks,
    pointwise,
    quantization,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
    windows,
)
from akgpy.frontends.onnx.call import Rule

RULES: dict[str, Rule] = {
    **control.RULES,
    **indexing.RULES,
    **networks.RULES,
    **pointwise.RULES,
    **quantization.RULES,
    **recurrent.RULES,
    **reductions.RULES,
    **resizing.RULES,
    **sequences.RULES,
    **shapes.RULES,
    **signals.RULES,
    **windows.RULES,
}
