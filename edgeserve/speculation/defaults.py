"""The drafters that need no weights."""

from edgeserve.engine.interfaces import Tokenizer
from edgeserve.speculation.drafter import Drafter
from edgeserve.speculation.grammar import GrammarDrafter
from edgeserve.speculation.lookup import LookupDrafter
from edgeserve.speculation.ngram import NgramDrafter


def default_drafters(tokenizer: Tokenizer) -> list[Drafter]:
    return [NgramDrafter(tokenizer), GrammarDrafter(tokenizer), LookupDrafter(tokenizer)]
