import json
import random
import re
from itertools import product

import pytest

from edgeserve.grammar import SchemaError, compile_schema
from edgeserve.grammar.regular.pattern import Simulation, search
from edgeserve.grammar.regular.syntax import PatternError, parse

ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("b+", ["abba", "b"], ["", "aa"]),
        ("^a|b$", ["ax", "xb"], ["xa", "bx", "b\n"]),
        (r"^\d\w\s$", ["1_\u00a0", "1a\n"], ["٣a ", "1é "]),
        ("^.$", ["é", "🦉", '"', "\\", "\0"], ["\n", "\u2028", "ab"]),
        (r'^["\\\n/]+$', ['"\\\n/'], ["n"]),
        (r"^\p{Lu}\P{L}$", ["É1", "𐐀-"], ["é1", "ÉÉ"]),
        (r"^\u{1F989}\uD83E\uDD89[🦀-🦉]$", ["🦉🦉🦄"], ["🦉🦉🦊"]),
        (r"^[\w-.]+]{$", ["a-.]{"], ["a,]{"]),
        (r"\bcat\b", ["a cat.", "cat"], ["cats", "bobcat"]),
        (r"(?<!\.git)$", ["a.gi", ""], ["a.git"]),
        (r"^(?=.*\d)(?=.*[a-z]).{4,8}$", ["abc1"], ["abcd", "1234", "a1", "abcd12345"]),
        (r"^((?!ab).)*$", ["ba", "aac"], ["aab"]),
        (r"(?i)\A(?P<word>[^b]é)\z", ["AÉ"], ["Bé"]),
        (r"(?m)^b$", ["a\nb\nc"], ["ab"]),
        (ZOD_EMAIL, ["a.b@c.de"], [".a@c.de", "a..b@c.de"]),
    ],
)
def test_patterns_mean_what_ecmascript_says(language, pattern, matching, others):
    compiled = compile_schema({"type": "string", "pattern": pattern})
    grammar = language(compiled)
    assert not compiled.unenforced
    for text in matching + others:
        assert grammar.takes_value(text) == grammar.takes(json.dumps(text)) == (text in matching), text
        assert bool(compiled.violations(text)) == (text in others), text


def test_a_backreference_is_left_to_the_final_check():
    compiled = compile_schema({"pattern": r"^(?<x>[ab])\k<x>$"})
    assert [(gap.pointer, gap.reason) for gap in compiled.unenforced] == [
        ("/pattern", "it has a backreference")
    ]
    assert [bool(compiled.violations(text)) for text in ("aa", "ab", "aa\n")] == [False, True, True]


@pytest.mark.parametrize(
    "pattern", ["(", ")", "[a", "*", "a**", "a{2,1}", "[z-a]", r"\2", "\\", r"\q", r"\p{No1}", "(?>a)"]
)
def test_a_broken_pattern_is_refused_with_its_place(pattern):
    with pytest.raises(SchemaError, match=r"at character \d+") as caught:
        compile_schema({"items": {"pattern": pattern}})
    assert (caught.value.keyword, caught.value.pointer) == ("pattern", "/items/pattern")


def random_pattern(rng, depth):
    if not depth:
        return rng.choice(["a", "b", " ", ".", "[ab]", "[^a]", r"\w", "^", r"\Z", r"\b", "(?<=a)", "(?<!ab)"])
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    loop = rng.choice(["*", "+", "?", "{2}", "{1,2}", "*?"])
    forms = [first + second, first + second, f"({first}|{second})", f"({first}){loop}"]
    return rng.choice([*forms, *forms, f"(?={first}){second}", f"{second}(?!{first})"])


def test_automata_agree_with_pythons_re():
    rng = random.Random(1)
    texts = ["".join(letters) for length in range(5) for letters in product("ab ", repeat=length)]
    for _ in range(250):
        source = random_pattern(rng, 4)
        tree, theirs = parse(source), re.compile(source)
        for text in texts:
            expected = bool(theirs.search(text))
            assert search(source, text) == Simulation(tree, text).finds_a_match() == expected, (source, text)


@pytest.mark.parametrize(
    "source", [r"(a|b)\1", r"^(.+) \1$", r"^(?!.*(.)\1)", r"^((a)|b)(?<=\1)\1*$", r"(?=(a))b?\1 "]
)
def test_backreferences_agree_with_pythons_re(source):
    for text in ("".join(letters) for length in range(6) for letters in product("ab ", repeat=length)):
        assert search(source, text) == bool(re.search(source, text)), text


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("^[[:alpha:]_][[:^space:]]*$", ["a1", "_"], ["1", "a b", ":]"]),
        ("^a{,2}$", ["", "aa"], ["aaa", "a{,2}"]),
        ("^[a-z&&[^aeiou]]+$", ["xyz"], ["a", "&"]),
        ("(?x) ^ a + # letters\n [ ] b $", ["aa b"], ["a  b", "ab"]),
        (r"^\Qa.b\E+(?#comment)\e\R$", ["a.bb\x1b\r\n"], ["axb\x1b\n"]),
        ("^(?>a|ab)c$", ["ac"], ["abc"]),
        ("^a++a|^b{1,2}+b$", ["bbb"], ["aa", "bb"]),
        ("^(?>a+?)ab$", ["aab"], ["ab"]),
        (r"^(?P<q>['`])(?'w'\w)(?P=q)$", ["'a'"], ["'a`"]),
        (r"(?i)^a(?-i)b\U0001F989\p{^L}$", ["Ab🦉1"], ["AB🦉1", "ab🦉c"]),
    ],
)
def test_other_dialects_are_read_for_what_they_mean(pattern, matching, others):
    assert [text for text in matching + others if search(pattern, text)] == matching


def test_the_parser_takes_or_refuses_any_text():
    rng = random.Random(2)
    pieces = [
        *r"()[]{}|*+?^$.-,\\\012abkuxpcdD<>=!:é",
        "(?",
        "(?<",
        "{1,",
        r"\u{",
        r"\p{L}",
        "\ud800",
        *("(?i)", "(?x)", "(?>", r"\Q", "[:word:]", "&&["),
    ]
    for _ in range(4000):
        try:
            search("".join(rng.choices(pieces, k=rng.randint(1, 9))), "ab\ud800")
        except PatternError:
            continue
