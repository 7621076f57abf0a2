from edgeserve.fit import GIB, Budget
from edgeserve.runtime import Device


def budget_of(ram, *gpus, kind="gpu"):
    """From the GiB that are free."""
    sizes = [("cpu", ram), *((kind, size) for size in gpus)]
    return Budget.of([Device(each, each, int(size * GIB), int(size * GIB)) for each, size in sizes])
