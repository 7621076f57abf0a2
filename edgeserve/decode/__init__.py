"""The decode loop and what it calls. It sees token ids, never messages."""

from edgeserve.decode.avoiding import Avoiding, squeeze
from edgeserve.decode.disk_cache import DiskCache
from edgeserve.decode.draft import Drafter
from edgeserve.decode.grammar_drafter import GrammarDrafter
from edgeserve.decode.lookup_drafter import LookupDrafter
from edgeserve.decode.loop import Decoder
from edgeserve.decode.model_drafter import ModelDrafter
from edgeserve.decode.outline import Outline
from edgeserve.decode.prompt_cache import PromptCache
from edgeserve.decode.protocols import Context, Matcher
from edgeserve.decode.ranking import DeadEndError
from edgeserve.decode.sampling import Sampling, log_softmax
from edgeserve.decode.sequence import Override, Sample, Sequence, Tally
from edgeserve.decode.snapshot import SLACK
from edgeserve.decode.task import Task
from edgeserve.decode.tokens import common_prefix

__all__ = [
    "SLACK",
    "Avoiding",
    "Context",
    "DeadEndError",
    "Decoder",
    "DiskCache",
    "Drafter",
    "GrammarDrafter",
    "LookupDrafter",
    "Matcher",
    "ModelDrafter",
    "Outline",
    "Override",
    "PromptCache",
    "Sample",
    "Sampling",
    "Sequence",
    "Tally",
    "Task",
    "common_prefix",
    "log_softmax",
    "squeeze",
]
