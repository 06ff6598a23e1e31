"""The kernels for other processors: python benchmarks/processors.py, on x86-64 with AVX2 or later.

The conformance test runs as on a processor with AVX2 alone, and as on one that everyk knows nothing of. The kernels of
that portable run are then compiled for 64-bit ARM, and the products of bytes for both forms of VNNI, but not run.

Last, the int8 back end takes a part of the test on an emulated ARM processor with `sdot`, which says nothing of its
speed. That needs Debian's `qemu-user-static`, and `micromamba`, which installs an ARM Python in build/arm.
Names of processors as arguments, such as `arm`, select some of these runs.
"""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

ROOT = Path(__file__).parents[1]
TEST = ROOT / "tests" / "search" / "test_backends.py"
AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2"
PROCESSORS = {
    "avx2": ("haswell", AVX2),
    "portable": ("generic", ""),
    "avx512-vnni": ("icelake-server", f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512vnni"),
    "avx-vnni": ("alderlake", f"{AVX2},+avxvnni"),
    "arm": ("neoverse-n1", ""),
}
ARM = ROOT / "build" / "arm"
ARM_PACKAGES = ("numba", "numpy", "platformdirs", "pydantic", "pytest", "scikit-learn", "scipy", "threadpoolctl")
"""What the conformance test imports."""


def arm_python() -> list[str]:
    """Return the command that runs an ARM Python with the versions of packages that this one has. Install it once."""
    release, done = "{}.{}".format(*sys.version_info), ARM / "installed"
    if not done.exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", ARM, "--platform=linux-aarch64"]
        wanted = ["--channel=conda-forge", f"python={release}", "sysroot_linux-aarch64=2.28", "libstdcxx"]
        subprocess.run([*create, *wanted], env=os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"}, check=True)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--upgrade"]
        platforms = ["--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"]
        target = f"--target={ARM}/lib/python{release}/site-packages"
        subprocess.run(
            [*install, *platforms, target, *(f"{name}=={version(name)}" for name in ARM_PACKAGES)], check=True
        )
        done.touch()
    emulate = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", f"{ARM}/aarch64-conda-linux-gnu/sysroot"]
    return [*emulate, "-E", f"PYTHONPATH={ROOT / 'engine'}", f"{ARM}/bin/python{release}"]


def conform_with_sdot() -> None:
    import pytest

    from everyk.search.backends import int8

    cases = "Int8Products and euclidean and (error_bound or both_rows)"  # Emulation is slow.
    if pytest.main(["-q", "--noconftest", "-k", cases, str(TEST)]):
        sys.exit(1)
    count = sum(text.count("sdot") for text in int8._offer.inspect_asm().values())
    assert count
    print(f"The products ran with {count} sdot instructions.")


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
        if pytest.main(["-q", str(TEST)]):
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


def check(name: str) -> None:
    if name == "arm":
        conform_with_sdot()
    elif "vnni" in name:
        compile_vnni()
    else:
        kernels = conform()
        if name == "portable":
            compile_for_arm(kernels)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as"]:
        check(sys.argv[2])
        sys.exit()
    for name in sys.argv[1:] or PROCESSORS:
        print(f"== {name} ==", flush=True)
        (model, features), python = PROCESSORS[name], arm_python() if name == "arm" else [sys.executable]
        with tempfile.TemporaryDirectory() as cache:  # Kernels from a cache cannot be inspected.
            settings = {"NUMBA_CPU_NAME": model, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": cache}
            subprocess.run([*python, __file__, "--as", name], env=os.environ | settings, check=True)
