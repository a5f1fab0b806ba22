"""ONNX models. Only this package imports ``onnx``, and nothing imports it before a model is at hand.

``reading`` checks a model once and turns it into ``nodes``, with its ``weights`` as constant tensors.
``building`` runs those nodes on symbolic tensors, once per set of shapes, which ``inputs`` checks and
chooses. ``folding`` evaluates the tensors that decide shapes. ``table`` gathers the rules that map operators
onto ``akgpy.ops``; each gets a ``call``. An operator without a rule is expanded into its function.
"""

import importlib.util

from akgpy.errors import AkgError

if importlib.util.find_spec("onnx") is None:
    raise AkgError("ONNX models need the onnx package; install it with: pip install 'akgpy[onnx]'")
