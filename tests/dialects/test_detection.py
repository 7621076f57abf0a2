import pytest

from edgeserve.dialects import detect, named
from edgeserve.errors import EdgeserveError
from tests.dialects.formats import every_family
from tests.toys import FAMILIES
from tests.vocabularies import CHATML


def detected(template="", architecture="llama", pre_tokenizer="default"):
    return detect(
        template, {"general.architecture": architecture, "tokenizer.ggml.pre": pre_tokenizer}.get
    ).name


@every_family
def test_a_toy_is_detected_by_either_of_its_templates(planner, family, row):
    assert planner.dialect.name == row.dialect
    assert detect(FAMILIES[family].minimal_template, planner.tokenizer.metadata).name == row.dialect


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        ("deepseek-ai-DeepSeek-V4-Flash-0731", "deepseek-v4"),
        ("llama-cpp-deepseek-r1", "deepseek-r1"),
        ("moonshotai-Kimi-K2", "kimi-k2"),
        ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "hermes"),
        ("SmolLM2-1.7B-Instruct", "smollm2"),
    ],
)
def test_templates_that_no_toy_carries(shared, name, dialect):
    assert detected((shared / "templates" / f"{name}.jinja").read_text(encoding="utf-8")) == dialect


@pytest.mark.parametrize(
    ("architecture", "pre_tokenizer", "dialect"),
    [
        ("deepseek2", "deepseek-v3", "deepseek-v3"),
        ("deepseek32", "deepseek-v3", "deepseek-v3.2"),
        ("deepseek4", "joyai-llm", "deepseek-v4"),
        ("deepseek41", "joyai-llm", "deepseek-v4.1"),
        ("qwen2", "deepseek-r1-qwen", "deepseek-r1"),
        ("deepseek2", "kimi-k2", "kimi-k2"),
        ("kimi-linear", "kimi-k2", "kimi-linear"),
        ("kimi-k3", "kimi-k2", "kimi-k3"),
        ("qwen35", "qwen35", "qwen3.5"),
        ("llama", "llama-bpe", "plain"),
    ],
)
def test_a_file_without_a_template(architecture, pre_tokenizer, dialect):
    assert detected("", architecture, pre_tokenizer) == dialect


def test_a_foreign_template_outweighs_a_vocabulary_but_not_an_architecture():
    assert detected(CHATML, "deepseek2", "deepseek-v3") == "plain"
    assert detected(CHATML, "deepseek4", "joyai-llm") == "deepseek-v4"


def test_an_unknown_name_gets_the_list():
    with pytest.raises(EdgeserveError, match=r"'kimi'.*kimi-k2\.5"):
        named("kimi")
