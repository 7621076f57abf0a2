"""Model families: how each is prompted, and the shape of the turns that it writes."""

from edgeserve.dialects.dialect import Dialect
from edgeserve.dialects.families import CHATML, DIALECTS, detect, named
from edgeserve.dialects.special_tokens import SpecialTokens
from edgeserve.dialects.template import Template
from edgeserve.dialects.turn_grammar import Constraints, Start, arguments_schema, turn_gbnf

__all__ = [
    "CHATML",
    "DIALECTS",
    "Constraints",
    "Dialect",
    "SpecialTokens",
    "Start",
    "Template",
    "arguments_schema",
    "detect",
    "named",
    "turn_gbnf",
]
