"""The kernels for other processors: python benchmarks/processors.py, on x86-64 with AVX2 or later.

The conformance test runs as on a processor with AVX2 alone, and as on one that everyk knows nothing of. The kernels of
that portable run are then compiled for 64-bit ARM, and the products of bytes for both forms of VNNI, but not run.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

TEST = Path(__file__).parents[1] / "tests" / "search" / "test_backends.py"
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2"
PROCESSORS = {
    "avx2": ("haswell", AVX2),
    "portable": ("generic", ""),
    "avx512-vnni": ("icelake-server", f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512vnni"),
    "avx-vnni": ("alderlake", f"{AVX2},+avxvnni"),
}


def conform() -> list[str]:
    """Run the test. Returns the LLVM text of each compiled function, before code for the host is linked into it."""
    import pytest
    from numba.core.codegen import CPUCodeLibrary

    texts, add = [], CPUCodeLibrary.add_ir_module

    def recorded(library: Any, module: Any) -> None:
        if '@"_ZN6everyk' in (text := str(module)):
            texts.append(text)
        add(library, module)

    with patch.object(CPUCodeLibrary, "add_ir_module", recorded):
        if pytest.main(["-q", str(TEST), *sys.argv[2:]]):
            sys.exit(1)
    return texts


def compile_for_arm(texts: list[str]) -> None:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(cpu="neoverse-n1", opt=2)
    for text in texts:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        assert "llvm.x86" not in text
        assert machine.emit_object(module)
    assert texts
    print(f"{len(texts)} modules compiled for ARM.")


def compile_vnni() -> None:
    import numba

    from everyk.simd.integers import byte_products
    from everyk.simd.lanes import store

    @numba.njit("void(int8[::1], uint8[::1], int32[::1], float32[::1], int64)")
    def products(signed, unsigned, start, out, runs):
        store(out, 0, byte_products(signed, 0, unsigned, 0, runs, start)[0])

    count = products.inspect_asm(products.signatures[0]).count("vpdpbusd")
    assert count
    print(f"The products compiled to {count} VNNI instructions.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        for name, (model, features) in PROCESSORS.items():
            print(f"== {name} ==", flush=True)
            with tempfile.TemporaryDirectory() as cache:  # Kernels from a cache cannot be inspected.
                settings = {"NUMBA_CPU_NAME": model, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": cache}
                subprocess.run([sys.executable, __file__, name], env=os.environ | settings, check=True)
    elif "vnni" in sys.argv[1]:
        compile_vnni()
    else:
        kernels = conform()
        if sys.argv[1] == "portable":
            compile_for_arm(kernels)
