"""What the processor that kernels are compiled for can do."""

import numba
from numba.core.codegen import get_host_cpu_features


def has(feature: str) -> bool:
    """By LLVM's name for it, such as `avx2`. `NUMBA_CPU_FEATURES` overrides the host's, as it does for Numba."""
    features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    return f"+{feature}" in features.split(",")
