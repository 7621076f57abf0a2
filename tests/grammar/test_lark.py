from functools import partial

import pytest

from edgeserve.grammar.lark import lark_pattern, regex_pattern
from edgeserve.grammar.regular.pattern import automaton, search
from edgeserve.grammar.regular.syntax import PatternError

LIST = """
// A comment, and another:
?start.2: item ("," item)*  # here
    | "none"i -> nothing

item: NAME ["=" SIGNED_NUMBER]
%import common.CNAME -> NAME
%import common (SIGNED_NUMBER, WS_INLINE)
"""


@pytest.mark.parametrize(
    ("grammar", "valid", "invalid"),
    [
        (LIST, ["a", "a=1,_b=-.5e3", "NoNe", "none=1"], ["", "a,", "a = 1", "1a", "a=1e", "a\n"]),
        (LIST.replace("\n", "\r\n"), ["a=1,b"], ["a,"]),
        ("\ufeff" + LIST + "%ignore WS_INLINE", [" a = 1 ,\tb "], ["a b", "a = 1 2"]),
        ('start: "a" "b"\nblank: " "\n%ignore blank', ["a  b"], ["a.b"]),
        ('start: PAIR+\nPAIR: "a" "b"\n%ignore " "', ["ab ab"], ["a b"]),
        ('start: "a"~2 "b" ~ 1..2', ["aab", "aabb"], ["ab", "aa", "aabbb"]),
        ('start: ("a".."c" | "é".."\\u00ea")+', ["abcéê"], ["d", "-"]),
        ('start: "a" \\\n "b" |', ["ab", ""], ["a"]),
        ('start: ["a"]+ "b"?', ["", "aab"], ["bb"]),
        (r'start: "*.(\"\\\n\x41\U0001F989\d#//"', ['*.("\\\nA🦉\\d#//'], ['*x("\\\nA🦉\\d#//']),
        (r"start: /a|b\//i /c/", ["Ac", "B/c"], ["a", "aC"]),
        (r"start: /(?i)a/ /b/", ["Ab"], ["AB"]),
        (r'start: /.+/ "\n"', ["a\r\n", "\u2028\n"], ["a\nb\n", "\n"]),
        (r"start: /.+/s", ["a\nb"], [""]),
        (r"start: /[.]\.[]x][^]]/", ["..]y", "..xx"], ["a.]y", "..]]"]),
        ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", [r'"a\"b"'], ['"a"b"', r'"a\"']),
    ],
)
def test_a_grammar_becomes_an_automaton_of_its_texts(grammar, valid, invalid):
    matches = partial(search, lark_pattern(grammar))
    assert not isinstance(automaton(lark_pattern(grammar)), str)
    assert [text for text in [*valid, *invalid] if matches(text)] == valid


@pytest.mark.parametrize(
    ("grammar", "complaint"),
    [
        ("", "no rule named start"),
        ('start: a\na: "(" start ")" | "x"', "line 2, start is recursive"),
        ("\n\nstart: missing", "line 3, missing is not defined"),
        ('start: "a"\nstart: "b"', "line 2, start is defined again"),
        ('start "a"', 'a colon is missing before "a"'),
        ('start: ("a"', r"a \) is missing"),
        ('start: "a")', r"\) cannot stand here"),
        ('start: "a', '"a cannot stand here'),
        ('start: "a"~3..2', "wrong order"),
        ('start: "ab".."c"', "one character at each end"),
        ('start: "c".."a"', "runs backwards"),
        ("start: /a)(b/", "closes nothing"),
        (r"start: /(a)\1/", "backreferences"),
        ("start: /[[:alpha:]]/", "POSIX"),
        ("start: /a b/x", "the flag x"),
        (f"start: /{'.' * 9000}/", "too long"),
        ("start: A\n%declare A", "%declare is not supported"),
        ("start: A\n%import other.A", "the one module"),
        ("start: A\n%import common.A", "common.A is not supported"),
        ('start: pair{"a"}\npair{x}: x x', "line 2, a colon is missing"),
        ("start: " + "(" * 5000, "nest too deeply"),
        ('start: r40\nr0: "a"\n' + "".join(f"r{n + 1}: r{n} r{n}\n" for n in range(40)), "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_what_lies_outside_the_subset_is_refused(grammar, complaint):
    with pytest.raises(PatternError, match=complaint):
        lark_pattern(grammar)


def test_a_regex_must_match_from_end_to_end():
    matches = partial(search, regex_pattern(r"^(?P<year>\d{4})$|no|a.b"))
    texts = ["2026", "no", "a\rb", "2026\n", "not", "x2026", "a\nb"]
    assert list(filter(matches, texts)) == texts[:3]
