from dataclasses import replace

from dslc.profilers.relay import relay_to
from tests.support.skeletons import needs, redis_workload

pytestmark = needs("redis-server", "redis-benchmark")


def changes_of_speaker(tmp_path, one_at_a_time):
    """Each client pushes its own number, so the list shows the order in which Redis heard them."""
    workload = redis_workload("")
    push = f"redis-benchmark -p {workload.port} -c 1 -n 700 -q rpush order $client"
    workload = replace(workload, load=f"for client in 1 2 3 4; do {push} & done; wait")
    with workload.serving() as server, relay_to(workload.port, one_at_a_time=one_at_a_time) as relay:
        server.run_load(relay.port)
        assert relay.exchanges >= 2800
        listing = replace(workload, load=f"redis-cli -p {{port}} lrange order 0 -1 > {tmp_path}/order")
        replace(server, workload=listing).run_load()
    order = (tmp_path / "order").read_text().split()
    assert len(order) == 2800
    return sum(map(str.__ne__, order, order[1:]))


def test_connections_take_long_turns_only_when_asked_to(tmp_path):
    assert 6 < changes_of_speaker(tmp_path, True) < 150 < changes_of_speaker(tmp_path, False)
