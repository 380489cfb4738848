import importlib.util
import warnings

import torch

# nnU-Net imports torchvision as it looks for a class. Beside some builds of PyTorch its compiled
# operators do not load, and then neither does it. Nothing here calls them, so a name is enough.
try:
    import torchvision  # noqa: F401
except RuntimeError:
    for name in "nms", "qnms":
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")

with warnings.catch_warnings(action="ignore"):  # They use what PyTorch has deprecated.
    for name in "ignite", "spandrel", "timm":
        if importlib.util.find_spec(name):
            importlib.import_module(name)
