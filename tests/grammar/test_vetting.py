import random

import pytest

from edgeserve.grammar import GbnfError, check_gbnf


@pytest.mark.parametrize(
    "text",
    [
        'root ::= "a"',
        '# a comment\r\n\r\nroot ::= ( item # another\r\n | "" ) |\r\n "b"\r\n'
        'item ::= [^\\x00-\\x1f"\\]-]{ 1 , 3 } .\r\n',
        'root ::= term ("+" term)*\nterm ::= [0-9]+ | "(" root ")"',
        'root ::=\n  "\\u00e9\\U0001F989🦉"{2,} word{0,2000}\nword ::= [a-z]{1,20} " "',
        "root ::= <[1]> !<[2,4-6]>* <|im_start|>",
    ],
)
def test_a_sound_grammar_passes(tokenizer, text):
    check_gbnf(text)
    tokenizer.matcher(text)


def chain(length, body):
    return (
        "root ::= r0\n"
        + "".join(f"r{n} ::= {body.format(f'r{n + 1}')}\n" for n in range(length))
        + f'r{length} ::= "a"'
    )


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "named `root`"),
        ('start ::= "a"', 1, "named `root`"),
        ('root ::= "a"\n\nb ::= c', 3, "`c` is not defined"),
        ('root ::= a_b\na_b ::= "a"', 1, "expected the end of the rule"),
        ('root ::= "a"\n  | "b"', 2, "expected a rule name"),
        ('root ::=\nb ::= "a"', 2, "expected the end of the rule"),
        ('root ::= "a', 1, "the end"),
        ('root ::= "\\d"', 1, "known escape"),
        ('root ::= ("a"', 1, r"expected \)"),
        ('root ::= "a"\n# \0', 2, "U\\+0000 is not text"),
        ('root ::= "\\x00"', 1, "can never be matched"),
        ("root ::= [z-a]", 1, "holds no character"),
        ("root ::= [^]", 1, "holds no character"),
        ("root ::= [^\\x01-\\U0010FFFF]", 1, "holds no character"),
        ('root ::= ""*', 1, "nothing to repeat"),
        ('root ::= "a"{0,2001}', 1, "no count over 2,000"),
        ('root ::= "a"{3,2}', 1, "wrong order"),
        ('root ::= ("a"{0,100}){100}', 1, "is over 2,000"),
        ("root ::= " + '"a"{0,2000} ' * 60, 1, "over 100,000 rules"),
        ('root ::= "' + "a" * 1000 + '"{2000}', 1, "symbols"),
        ("root ::= " + "(" * 300, 1, "groups nest"),
        ('root ::= root "a" | "a"', 1, "start with itself"),
        ('root ::= "x" a\na ::= b a "a" | "a"\nb ::= c\nc ::= "c"?', 2, "start with itself"),
        ('root ::= ("a"*)*', 1, "may be empty"),
        ('root ::= "a" root', 1, "never end"),
        ('root ::= "a" root "b" | "a" root "c" | ""', 1, "ever more ways"),
        ('root ::= "go: " e\ne ::= t "+" e | t\nt ::= "(" e ")" | [0-9]', 2, "ever more ways"),
        ('root ::= [^x] root root | [^x] root "b" | " "', 1, "ever more ways"),
        (chain(300, "{0}"), 52, "chain of over"),
        (chain(40, '{0} "a" | {0} "b"'), 29, "too many ways"),
        ("root ::= <[1,2]> | <[1,3]> | <[1,4]> | <[1,5]>", 1, "names token 1"),
        ("root ::= <[5-2]>", 1, "runs backwards"),
    ],
    ids=lambda value: str(value)[:30].encode("unicode_escape").decode(),
)
def test_a_fault_is_named_with_its_line(text, line, cause):
    with pytest.raises(GbnfError, match=cause) as caught:
        check_gbnf(text)
    assert caught.value.line == line


def test_whatever_passes_is_taken_by_the_engine_and_has_no_dead_end(language):
    rng = random.Random(4)
    pieces = [
        '"a"',
        '""',
        "[a-c]",
        "[^a]",
        ".",
        "root",
        "x",
        "x",
        "(",
        ")",
        "()",
        "|",
        "*",
        "?",
        "+",
        "{2}",
        "{0}",
        "{1,}",
        "\n",
        "#",
        '"',
        "\\",
    ]
    passed = 0
    for _ in range(6000):
        text = "".join(
            f"{name} ::= {' '.join(rng.choices(pieces, k=rng.randint(1, 5)))}\n" for name in ("root", "x")
        )
        try:
            check_gbnf(text)
        except GbnfError:
            continue
        language(text).sample(rng, longest=6)
        passed += 1
    assert passed > 100


def test_a_grammar_that_is_slow_to_check_is_refused(monkeypatch):
    monkeypatch.setattr("edgeserve.grammar.vet._STEPS", 10_000)
    option = " ".join(f"<[{token},{token + 1}]>" for token in range(1, 500))
    wide = "".join(map(chr, range(0x10000, 0x11000, 2)))
    for text in (f'root ::= {option} | {option} | {option} | "a"', f'root ::= x x "a"\nx ::= [{wide}]+'):
        with pytest.raises(GbnfError, match="too long to check"):
            check_gbnf(text)
