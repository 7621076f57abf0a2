import pytest

from edgeserve.grammar import ANY_CHAR, SPACE, check_gbnf, one_of, text_through, text_without, to_gbnf
from edgeserve.grammar.tree import EMPTY, Chars, Literal, Repeat, Rule, TokenId, choice, concat, optional


def test_rules_get_names_that_are_valid_and_their_own(language):
    rules = [Rule(name, Literal(str(n))) for n, name in enumerate(["root", "a_b", "a b", "a-b-1", "", "é"])]
    assert language(concat(*rules)).takes("012345")


def test_any_character_can_be_printed(language):
    text = '"\\[]^-#\n\r\t\x01\x7fé\u2028🦉'
    assert language(Literal(text)).takes(text)
    assert language(concat(*(Chars(((ord(char), ord(char)),)) for char in text))).takes(text)


def test_a_token_is_printed_by_its_id():
    assert to_gbnf(concat(TokenId(7), Repeat(TokenId(8)))) == "root ::= <[7]> <[8]>*\n"


@pytest.mark.parametrize(
    ("least", "most"), [(0, 255), (0, 257), (0, 511), (300, 300), (2001, 2300), (600, None)]
)
def test_counts_beyond_the_engines_limit_are_exact(language, least, most):
    grammar = language(Repeat(Literal("a"), least, most))
    for count in {max(least - 1, 0), least, least + 1, 256, 512, (most or 5000), (most or 5000) + 1}:
        assert grammar.takes("a" * count) == (least <= count <= (most or count))


def test_nested_counts_do_not_multiply(language):
    word = concat(Repeat(Literal("a"), 1, 2000), ",")
    assert language(Repeat(concat(Repeat(word, 1, 2000), ";"))).takes("aa,a,;a,;")


def test_deep_trees_and_long_chains_print(language):
    nested = chain = EMPTY
    for _ in range(3000):
        nested, chain = optional(concat("a", nested)), Rule("link", concat("b", chain))
    assert language(concat(nested, chain)).takes("a" * 2999 + "b" * 3000)


@pytest.mark.parametrize("marker", ["</think>", "aab", "abab", "｜"])
def test_markers_are_found_wherever_they_start(language, marker):
    without, through = language(text_without(marker)), language(text_through(marker))
    texts = [
        before + marker[:cut] + after
        for cut in range(len(marker) + 1)
        for before in ("", "a", "é<")
        for after in ("", "x", marker)
    ]
    for text in texts:
        assert without.takes(text) == (marker not in text)
        assert through.takes(text) == (marker in text and text.index(marker) == len(text) - len(marker))


def test_one_of_shares_prefixes_and_keeps_each_ending(language):
    node = one_of({"get": Literal("!"), "get_time": Literal("?"), "get_tide": EMPTY, "": Literal(".")})
    assert to_gbnf(node).count("get") == 1
    taken = [
        text
        for text in ["get!", "get_time?", "get_tide", ".", "get", "get_time!"]
        if language(node).takes(text)
    ]
    assert taken == ["get!", "get_time?", "get_tide", "."]


def test_whitespace_is_bounded(language):
    grammar = language(SPACE)
    assert all(map(grammar.takes, ["", " ", "\n", "\n\t\t", "\n" + " " * 40]))
    assert not any(map(grammar.takes, ["  ", "\n\n", "\n" + " " * 41]))


def test_what_is_printed_passes_the_vetting():
    check_gbnf(to_gbnf(choice(text_through("</a>"), Repeat(ANY_CHAR, 3, 10**6), TokenId(1))))
