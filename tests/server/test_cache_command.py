from typer.testing import CliRunner

from edgeserve.cli import app


def test_the_cache_is_shown_and_cleared_and_nothing_else_is_touched(tmp_path, monkeypatch):
    monkeypatch.setattr("edgeserve.engine.prompt_cache.user_cache_path", lambda name: tmp_path)
    folder, runner = tmp_path / "prompts", CliRunner()
    assert "0 cached prompts" in runner.invoke(app, ["cache", "--clear"]).stdout
    folder.mkdir()
    for name in ("a-1.state", "b-2.state", "b-3.part", "notes.txt"):
        (folder / name).write_bytes(bytes(2**20))
    assert f"3 cached prompts (3.0 MiB) in {folder}" in runner.invoke(app, ["cache"]).stdout
    (folder / "a.drafting").write_bytes(bytes(2**21))
    assert "drafting keeps for 1 model (2.0 MiB)" in runner.invoke(app, ["cache"]).stdout
    assert len(list(folder.iterdir())) == 5
    assert "Deleted 3 cached prompts" in runner.invoke(app, ["cache", "--clear"]).stdout
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
