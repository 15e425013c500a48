"""`dslc clone`: the whole chain on a small server, and what it keeps when a step fails."""

from dataclasses import replace

from dslc.cli.embedded import embedded_text
from dslc.errors import DslcError
from dslc.lab.validate import live
from dslc.model.loader import load_spec
from tests.support.commands import in_process
from tests.support.skeletons import needs, redis_workload
from tests.support.validations import SHORT


@needs("valgrind", "redis-server", "redis-benchmark")
def test_a_failed_tuning_still_leaves_a_spec_a_clone_and_a_report(capfd, tmp_path, monkeypatch):
    spec = tmp_path / "kv.svc"

    def tune(*arguments):
        assert load_spec(spec).spec.bodies  # the profile is safe by now
        raise DslcError("out of room")

    monkeypatch.setattr("dslc.lab.tune.tune", tune)
    monkeypatch.setattr(live, "BRIEF", replace(SHORT, simulates_original=False))
    redis = redis_workload("redis-benchmark -p {port} -q -t get -n 1000 -c 1")
    result = in_process(capfd, "clone", "-o", spec, "--port", redis.port, "--load", redis.load, "--", *redis.server)
    assert result.status == 0
    assert "warning: the clone is not tuned: out of room" in result.err
    rows = {line.split("  ")[0]: line.split()[-1] for line in result.out.splitlines() if line}
    assert (rows["per request"], rows["wire bytes"]) == ("verdict", "pass")
    assert "get_work" in embedded_text(tmp_path / "kv")
    assert "<svg" in (tmp_path / "kv.html").read_text()
