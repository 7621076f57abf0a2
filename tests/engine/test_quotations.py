"""Values that quote the latest message."""

import pytest

from edgeserve.speculation.quotations import Quotations

MESSAGE = "Send 12.5 kg from San Diego to 'the old mill' in 3 days, as in docs/plan_b.md, by slow boat."


def completed(tokenizer, output, message=MESSAGE):
    prompt = f"<|im_start|>system\nUse 99 or Paris.<|im_end|>{message}<|im_end|><|im_start|>assistant\n"
    markup = '">' if "name=" in output else ">\n"
    quotations, written = Quotations(tokenizer, tokenizer.encode(prompt), markup), output.encode()
    ask = quotations.in_number if output.rstrip("0123456789.").endswith(": ") else quotations.in_string
    while (hint := ask(written)) and hint.byte is not None:
        written += bytes([hint.byte])
    return written.decode().removeprefix(output)


@pytest.mark.parametrize(
    ("output", "rest"),
    [
        ('{"a": ', "12.5"),
        ('{"a": 12.5, "b": ', "3"),
        ('{"a": 3', ""),
        ('{"a": 12.5, "b": 3, "c": ', ""),
        ('{"a": "', 'San Diego"'),
        ('{"a": "San Diego", "b": "', 'the old mill"'),
        ('{"a": ["d', 'ocs/plan_b.md"'),
        ('{"a": "SL', 'ow"'),
        ('{"a": "Pa', 'ris"'),
        ('<parameter name="a" string="true">', "San Diego"),
        ("<parameter=a>\nthe", " old mill"),
        ("As for San", ""),
    ],
)
def test_a_value_is_completed_from_the_message(tokenizer, output, rest):
    assert completed(tokenizer, output) == rest


@pytest.mark.parametrize(
    ("written", "value"), [("$2,000,000.50", "2000000.50"), ("1,2345", "1"), ("3,14", "3")]
)
def test_a_number_is_quoted_without_its_thousands_separators(tokenizer, written, value):
    assert completed(tokenizer, '{"a": ', f"The sum came to {written} in all.") == value


def test_a_number_is_quoted_as_often_as_it_was_mentioned(tokenizer):
    assert completed(tokenizer, '{"a": 7, "b": ', "Add up 7, 7 and then 8.") == "7"
    assert completed(tokenizer, '{"a": 7, "b": 7, "c": ', "Add up 7, 7 and then 8.") == "8"


@pytest.mark.parametrize(
    ("message", "value"),
    [
        ("Какая сейчас погода в Нижнем Новгороде?", "Нижнем Новгороде"),
        ("Combien de trains vont à Évry ce soir ?", "Évry"),
        ("cherche le mot « vieux moulin » ici", "vieux moulin"),
        ("suche bitte nach „alte mühle“ im text", "alte mühle"),
        ("请搜索「红楼梦」这本书", "红楼梦"),
        ("请打开文件docs/plan.md看看", "docs/plan.md"),
    ],
)
def test_names_and_quotes_are_found_in_any_script(tokenizer, message, value):
    assert completed(tokenizer, '{"a": "', message) == value + '"'
