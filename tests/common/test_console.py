from types import SimpleNamespace

from prvr.common import console


def test_the_time_left_goes_by_the_work_done_since_the_start(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(console, "time", clock)
    with console.progress("Indexing", 36_000, amount=console.describe_time) as advance:
        advance(18_000, earlier=True)
        clock.monotonic = lambda: 60
        advance(1800)
    assert capsys.readouterr().err == "Indexing: 5.5 h of 10.0 h, about 9 min left\n"
