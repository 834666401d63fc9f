"""What this CPU can do with int8. Its features decide, not a timing, so that all runs give the same boxes."""

import platform

from flowdet.platform.machine import cpu_features


def is_cpu(provider: str) -> bool:
    return provider.lower() in ("cpu", "cpuexecutionprovider")


def int8_is_faster() -> bool:
    """Whether it has the vector multiply-adds that make int8 convolutions pay."""
    return bool(cpu_features() & {"avx2", "asimddp"})


def int8_may_overflow() -> bool:
    """x86 without VNNI adds pairs of products in 16 bits, which weights beyond 64 can fill."""
    return platform.machine().lower() in ("x86_64", "amd64") and not cpu_features() & {
        "avx512_vnni",
        "avx_vnni",
    }
