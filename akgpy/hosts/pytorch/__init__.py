"""The back end of ``torch.compile``.

AOTAutograd hands over functional graphs of ATen operators: one for inference, or a forward and a backward
one. ``stages`` cuts each into regions that akgpy compiles and steps that stay with PyTorch, and ``running``
takes turns between them. A ``region`` shares its tensors' ``memory`` with its program, and keeps ``weights``
packed while they do not change.
"""

from akgpy.errors import AkgError

try:
    import torch  # noqa: F401
except ImportError:
    raise AkgError("this needs PyTorch; install akgpy with its extra, as akgpy[torch]") from None

from akgpy.hosts.pytorch.compiling import backend
from akgpy.hosts.pytorch.reporting import torch_report

__all__ = ["backend", "torch_report"]
