import pytest

from dslc.profilers.skeleton import figures, recording


@pytest.fixture(autouse=True)
def quick_runs(monkeypatch):
    """The timers of the servers here are fast, and no test needs precise times."""
    monkeypatch.setattr(figures, "_MOST_REPEATS", 1)
    monkeypatch.setattr(recording, "_IDLE_SECONDS", 0.45)
    monkeypatch.setattr(recording, "_SETTLE_SECONDS", 0.1)
