"""Why torch cannot use a GPU that Ray has counted."""

import sys


def why_no_gpu() -> str | None:
    """None if torch can use one in this process."""
    import torch

    if torch.cuda.is_available():
        return None
    if sys.platform == "darwin":
        return "raysr trains with CUDA, and does not use Apple's GPUs"
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build of it"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"torch {torch.__version__} says: {' '.join(str(error).split()).rstrip('.')}"
    return "torch finds no CUDA device"
