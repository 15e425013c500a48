import pytest

from dslc.analysis.sampling_error import exchange_deviation, reply_deviation, work_deviation
from dslc.frontend.loader import parse_spec

TAIL = "choose { case 90% { compute sums, reply { size = 10B } }, case 10% { compute loads, reply { size = 1010B } } }"


def service(steps):
    spec = parse_spec(f"""svc 1
service s {{
  listen main {{ protocol = framed }}
  threads loop {{ serves = main }}
  handler get {{ {steps} }}
}}
body sums {{ instructions = 1000, mix = {{ alu: 100% }} }}
body loads {{ instructions = 11000, mix = {{ load: 50%, alu: 50% }} }}
load test {{ target = s }}
""").spec
    return spec, spec.services[0]


def test_the_deviation_of_an_exchange_covers_requests_replies_and_the_choice_of_handler():
    assert exchange_deviation(*service(TAIL)) == pytest.approx(300)
    two = 'match = "0", request = 100B, reply = 100B }, handler put { match = "1", request = 700B, reply = 100B'
    assert exchange_deviation(*service(two)) == pytest.approx(300)


@pytest.mark.parametrize(
    ("steps", "deviation"),
    [
        ("compute sums, compute loads", 0),
        (TAIL, 3000),
        ("chance 50% { compute sums }", 500),
        ("repeat 4 { chance 50% { compute sums } }", 1000),
        ("repeat { 1: 50%, 3: 50% } { compute sums }", 1000),
        ("compute sums { instructions = uniform(0, 1200) }", 1200 / 12**0.5),
    ],
)
def test_the_deviation_of_a_request(steps, deviation):
    assert work_deviation(*service(steps)) == pytest.approx(deviation, rel=0.01)


def test_the_deviation_of_a_reply():
    assert reply_deviation(*service(TAIL)) == pytest.approx(300)


def test_a_figure_that_only_a_rare_case_has_varies_more_than_the_instructions():
    loads = work_deviation(*service(TAIL), lambda body: body.mix.get("load", 0))
    assert loads == pytest.approx(5500 * (0.1 * 0.9) ** 0.5)
