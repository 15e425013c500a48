import pytest

from dslc.profilers.skeleton import recording


@pytest.fixture(autouse=True)
def short_idle_time(monkeypatch):
    """The timers of the servers here are fast."""
    monkeypatch.setattr(recording, "_IDLE_SECONDS", 0.45)
    monkeypatch.setattr(recording, "_SETTLE_SECONDS", 0.1)
