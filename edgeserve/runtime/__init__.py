"""Every call into llama.cpp. Arguments are checked first, because a native failure ends the process."""

from edgeserve.runtime.build import Build, build
from edgeserve.runtime.context import Context
from edgeserve.runtime.devices import Device, devices, gpu_count
from edgeserve.runtime.dry_run import Buffers, DryRun, Weights
from edgeserve.runtime.host import cpu_threads
from edgeserve.runtime.model import Model
from edgeserve.runtime.placement import AllocationError, Placement
from edgeserve.runtime.quantize import quantize
from edgeserve.runtime.rpc import run_worker, worker_devices
from edgeserve.runtime.settings import Settings
from edgeserve.runtime.tokenizer_process import IsolatedVocabulary
from edgeserve.runtime.vocabulary import Vocabulary

__all__ = [
    "AllocationError",
    "Buffers",
    "Build",
    "Context",
    "Device",
    "DryRun",
    "IsolatedVocabulary",
    "Model",
    "Placement",
    "Settings",
    "Vocabulary",
    "Weights",
    "build",
    "cpu_threads",
    "devices",
    "gpu_count",
    "quantize",
    "run_worker",
    "worker_devices",
]
