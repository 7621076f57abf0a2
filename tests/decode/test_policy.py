"""The policy, against machines whose passes cost what we say."""

import random
import zlib

import pytest

from edgeserve.decode import Decoder, Drafter, ModelDrafter, Sampling, Task
from edgeserve.decode.cost_curve import CostCurve
from edgeserve.decode.draft import Guess
from edgeserve.decode.odds import Odds
from edgeserve.decode.schedule import guesses_to_send
from tests.scripted import Clock, ScriptedContext, babbling, generate

CURVES = {
    "flat": lambda size: 1 + 0.005 * (size - 1),
    "steep": lambda size: 1 + 0.7 * (size - 1),
    "stepped": lambda size: 1.5 * (size // 4) + (0, 1, 1.5, 2)[size % 4],
}
LENGTH = 600


class Guesser(Drafter):
    """Right about a given share of the time, and sure of itself at first whatever that is."""

    name = "guesser"

    def __init__(self, clock, accuracy, seconds=0.0, longest=32):
        self.clock, self.accuracy, self.seconds, self.longest = clock, accuracy, seconds, longest

    def begin(self, task):
        self.asked = 0

    def cost(self, draft):
        return self.seconds

    def guess(self, draft):
        self.asked += 1
        self.clock.now += self.seconds
        position = len(draft.output) + len(draft.guesses)
        right = zlib.crc32(str(position).encode()) % 1000 < 1000 * self.accuracy
        return [Guess(int(right), self.name, None, 0.8)][: len(draft.guesses) < self.longest]


def race(vocabulary, curve, **guesser):
    """The speed against no drafts, the batch sizes of the second half, and the drafter."""
    clock = Clock()
    logits = [token == 1 for token in range(vocabulary.size)]
    context = ScriptedContext(vocabulary, lambda tokens: logits, clock=clock, cost=CURVES[curve])
    drafter = Guesser(clock, **guesser)
    task = Task([5], LENGTH, Sampling(temperature=0), vocabulary.end_tokens)
    assert len(generate(Decoder(context, [drafter], clock), task)[0]) == LENGTH
    return LENGTH / clock.now, context.batches[len(context.batches) // 2 : -2], drafter


@pytest.mark.parametrize(
    ("curve", "accuracy", "least_speed"),
    [("flat", 0.95, 11), ("flat", 0.5, 1.7), ("steep", 0.98, 1.2), ("stepped", 0.9, 1.9)],
)
def test_good_guesses_pay(vocabulary, curve, accuracy, least_speed):
    assert race(vocabulary, curve, accuracy=accuracy)[0] >= least_speed


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("accuracy", [0, 0.3, 0.6])
@pytest.mark.parametrize("seconds", [0, 0.15, 2])
def test_poor_or_dear_guesses_cost_next_to_nothing(vocabulary, curve, accuracy, seconds):
    assert race(vocabulary, curve, accuracy=accuracy, seconds=seconds)[0] >= 0.97


def test_a_steep_curve_backs_off_to_plain_steps_and_rarely_asks_again(vocabulary):
    _, sizes, drafter = race(vocabulary, "steep", accuracy=0.3, seconds=0.15)
    assert sizes.count(1) > 0.98 * len(sizes)
    assert 5 < drafter.asked < LENGTH / 10


def test_batches_land_on_the_steps_of_the_curve(vocabulary):
    sizes = race(vocabulary, "stepped", accuracy=0.9)[1]
    assert sum(size % 4 == 0 for size in sizes) > 0.9 * len(sizes)


def test_a_short_draft_is_padded_up_to_a_cheaper_batch(vocabulary):
    sizes = race(vocabulary, "stepped", accuracy=1, longest=2)[1]
    assert set(sizes) == {1, 4} and sizes.count(1) < 0.05 * len(sizes)


def on_a_shared_host(curve, seed):
    """A cost that jitters, stalls, and changes with the neighbours' load. Its first pass is slow."""
    rng, load, stall = random.Random(seed), 1.0, 0.6

    def cost(size):
        nonlocal load, stall
        seconds = load * CURVES[curve](size) * rng.uniform(0.93, 1.07) + stall
        load = rng.uniform(1, 1.5) if rng.random() < 0.02 else load
        stall = 0.6 if rng.random() < 0.1 else 0
        return 0.05 * seconds

    return cost


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("curve", "least_gain"), [("steep", 1.05), ("stepped", 2.2)])
def test_noise_neither_tempts_the_policy_on_prose_nor_puts_it_off_copies(vocabulary, curve, least_gain, seed):
    logits = [token == 1 for token in range(vocabulary.size)]
    context = ScriptedContext(vocabulary, lambda tokens: logits, cost=on_a_shared_host(curve, seed))
    drafter = Guesser(context.clock, accuracy=0)
    decoder = Decoder(context, [drafter], context.clock)
    decoder.warm_up()

    def gain(accuracy):
        drafter.accuracy, context.batches = accuracy, []
        generate(decoder, Task([5], LENGTH, Sampling(temperature=0), frozenset()))
        return LENGTH / sum(map(CURVES[curve], context.batches))

    assert gain(accuracy=0.35) > 0.97
    assert gain(accuracy=0.98) > least_gain


def test_after_a_warm_up_the_first_answer_wastes_no_pass_on_a_steep_curve(vocabulary):
    clock = Clock()
    context = ScriptedContext(vocabulary, babbling(vocabulary), clock=clock, cost=lambda size: 0.02 * size)
    decoder = Decoder(context, [Guesser(clock, accuracy=0)], clock)
    decoder.warm_up()
    assert (context.batches, context.held) == ([1, 1, 1, 4, 16, 8], [])
    _, tally = generate(decoder, Task([5], 10, Sampling(), frozenset()))
    assert (tally.passes, tally.drafted.total()) == (10, 0)


@pytest.mark.parametrize(("seconds", "batches"), [(0.45, [1, 1, 1, 4, 16]), (60, [1])])
def test_a_slow_model_cuts_its_warm_up_short(vocabulary, seconds, batches):
    context = ScriptedContext(vocabulary, babbling(vocabulary), cost=lambda size: seconds)
    Decoder(context, [], context.clock).warm_up()
    assert context.batches == batches


def test_a_draft_model_does_not_read_a_long_prompt_for_a_short_answer(vocabulary):
    clock, model = Clock(), babbling(vocabulary)
    small = ScriptedContext(vocabulary, model, clock=clock, cost=lambda size: 0.05 * size)
    decoder = Decoder(
        ScriptedContext(vocabulary, model, clock=clock), [ModelDrafter(small, vocabulary, clock)], clock
    )
    decoder.warm_up()
    tokens, _ = generate(decoder, Task([5] * 3000, 10, Sampling(), frozenset()))
    assert len(tokens) == 10
    assert 0 < sum(small.batches) < 100


def test_a_draft_model_reads_a_prompt_once_going_without_has_cost_as_much(vocabulary):
    clock, model = Clock(), babbling(vocabulary)
    small = ScriptedContext(vocabulary, model, clock=clock, cost=lambda size: 0.05 * size)
    decoder = Decoder(
        ScriptedContext(vocabulary, model, clock=clock), [ModelDrafter(small, vocabulary, clock)], clock
    )
    decoder.warm_up()

    def guesses_kept(prompt):
        _, tally = generate(decoder, Task(prompt, 10, Sampling(), frozenset()))
        return tally.kept["model"]

    assert not any(guesses_kept([first] * 1000) for first in range(20))
    assert [guesses_kept([30] * 1000 + [last]) for last in range(20)][-1] >= 8


@pytest.mark.parametrize(
    ("curve", "odds", "sent"),
    [
        ("flat", [0.5] * 4, 4),
        ("steep", [0.5] * 4, 0),
        ("steep", [0.99, 0.99, 0.1, 0.99], 2),
        ("stepped", [0.9] * 8, 3),
        ("stepped", [], 0),
    ],
)
def test_a_draft_is_split_where_that_is_cheapest(curve, odds, sent):
    costs = [CURVES[curve](size) for size in range(1, len(odds) + 2)]
    assert guesses_to_send(odds, costs) == sent


def test_a_plain_step_is_taken_now_and_then_where_it_loses_little():
    odds, costs = [0.5], [1.0, 1.4]  # two plain steps would cost 1.5 on average
    assert [guesses_to_send(odds, costs, bonus) for bonus in (0, 0.05, 0.15)] == [1, 1, 0]


def test_one_slow_pass_does_not_bury_a_cheap_batch_size():
    curve = CostCurve()
    for size, seconds in [(1, 1.0), (16, 9.5), *[(4, 2.2)] * 20]:
        curve.record(size, seconds)
    assert curve.seconds(16)[16] / 16 < curve.seconds(16)[4] / 4
    for _ in range(10):
        curve.record(16, 9.5)
    assert curve.seconds(16)[16] / 16 > curve.seconds(16)[4] / 4


@pytest.mark.parametrize("short_drafts", [0, 0.05, 0.2])
def test_noisy_plain_steps_leave_the_shape_of_the_curve_alone(short_drafts):
    curve, rng = CostCurve(), random.Random(0)
    for size, seconds in [(1, 1.0), (16, 8.0)] * 10:
        curve.record(size, seconds)
    for step in range(1, 1000):
        size, seconds = (4, 3.0) if rng.random() < short_drafts else (1, 1.0)
        curve.record(size, rng.uniform(0.9, 1.1) * (seconds + (0 if step % 10 else 0.6)))
    costs = curve.seconds(16)
    assert costs[16] / costs[1] == pytest.approx(8, rel=0.15)


def test_one_dear_size_does_not_rule_out_a_larger_one_that_is_untried():
    curve = CostCurve()
    for size, seconds in [(1, 1.0), (8, 7.0), *[(4, 2.0)] * 20]:
        curve.record(size, seconds)
    assert curve.seconds(16)[16] / 16 < curve.seconds(16)[4] / 4


def test_sure_odds_outlast_one_miss_but_not_many():
    odds, guess = Odds(), Guess(0, "guesser", None, 0.98)
    odds.record(guess, False)
    assert odds.of(guess) > 0.95
    for turn in range(100):
        odds.record(guess, turn % 2 == 0)
    assert odds.of(guess) < 0.6
