"""From the command line's choices to a running engine."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgeserve.chat import Engine, Planner
from edgeserve.cli.cache import prompt_cache_folder
from edgeserve.cli.fitting import Fitted, draft_of, load_fitted, memory_for
from edgeserve.cli.load_flags import LoadFlags, Switch
from edgeserve.decode import (
    Decoder,
    DiskCache,
    Drafter,
    GrammarDrafter,
    LookupDrafter,
    ModelDrafter,
    PromptCache,
)
from edgeserve.dialects import Template, named
from edgeserve.errors import EdgeserveError
from edgeserve.fit import Plan, describe
from edgeserve.hub import entry_for, resolve, resolve_draft, shown
from edgeserve.runtime import Vocabulary

_MOST_CACHE_RAM = 8 * 2**30


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    capacity: int
    plan: Plan
    # As they are shown:
    name: str
    draft: str
    device: str


def obtain(model: str, flags: LoadFlags) -> Path:
    """Check what needs no model, and then download what is missing. Returns the model's file."""
    if flags.dialect:
        named(flags.dialect)
    _read_template(flags.chat_template)
    return _files(model, flags)[0]


def load(model: str, flags: LoadFlags) -> Loaded:
    fitted = load_fitted(*_files(model, flags), flags)
    context, speculate = fitted.target, flags.speculate is Switch.ON
    decoder = Decoder(context, _drafters(fitted) if speculate else [], cache=_prompt_cache(fitted, flags))
    if speculate:
        decoder.warm_up()
    draft = fitted.draft and draft_of(model, flags)
    no_draft = "none (the grammar and lookup still draft)" if speculate else "none (speculation is off)"
    return Loaded(
        Engine(planner_for(model, context.vocabulary, context.capacity, flags), decoder),
        context.capacity,
        fitted.plan,
        name=shown(model),
        draft=shown(draft) if draft else no_draft,
        device=describe(fitted.plan),
    )


def planner_for(model: str, vocabulary: Vocabulary, capacity: int, flags: LoadFlags) -> Planner:
    entry = None if flags.chat_template else entry_for(model)
    dialect = flags.dialect or (entry and entry.dialect)
    family = named(dialect) if dialect else None
    return Planner(vocabulary, capacity, flags.strict, family, _read_template(flags.chat_template))


def _read_template(path: Path | None) -> str | None:
    if path is None:
        return None
    try:
        source = path.read_text("utf-8-sig")
        if "\0" in source:
            raise ValueError("it has NUL characters")
        Template(source).check()
    except (OSError, ValueError) as error:
        raise EdgeserveError(
            f"Cannot use {path}: {error}. Give --chat-template a Jinja file in UTF-8."
        ) from error
    if not source.strip():
        raise EdgeserveError(f"{path} is empty. Give --chat-template a Jinja file, or leave it out.")
    return source


def _files(model: str, flags: LoadFlags) -> tuple[Path, Path | None]:
    measure = partial(memory_for, flags)
    target = resolve(model, measure)
    if flags.draft == "none" or flags.speculate is Switch.OFF:
        return target, None
    return target, resolve(flags.draft, measure) if flags.draft else resolve_draft(model)


def _drafters(fitted: Fitted) -> list[Drafter]:
    vocabulary = fitted.target.vocabulary
    drafters: list[Drafter] = [GrammarDrafter(vocabulary), LookupDrafter(vocabulary)]
    return [*drafters, ModelDrafter(fitted.draft, vocabulary)] if fitted.draft else drafters


def _prompt_cache(fitted: Fitted, flags: LoadFlags) -> PromptCache:
    spare = min(_MOST_CACHE_RAM, fitted.plan.target.placement.devices[0].total // 4, fitted.spare_ram)
    ram = spare if flags.cache_ram is None else flags.cache_ram * 2**20
    folder, disk = prompt_cache_folder(), flags.cache_disk * 2**20
    return PromptCache(ram, DiskCache(folder, fitted.target.fingerprint, disk) if disk else None)
