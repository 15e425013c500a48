"""A small service to validate, and measuring it briefly."""

import pytest

from dslc.lab.validate import live
from dslc.model.fingerprint import fingerprint
from dslc.model.loader import parse_spec

SHORT = live.Effort(simulates_original=True, simulation=1, burst=1, pairing=0, least_rounds=1)

_SPEC = """svc 1
service s {{
  listen main {{ protocol = resp }}
  threads loop {{ serves = main }}
  handler get {{
    match = "GET"
    request = 16B
    reply = 100B
    compute work
  }}
  {observed}
}}
body work {{
  instructions = 20000
  includes_runtime = true
  mix = {{ load: 25%, store: 10%, branch: 15%, alu: 50% }}
  code = {{ 4KiB: 100% }}
  data = {{ 4KiB: 100% }}
}}
load test {{
  target = s
  connections = 2
  duration = 200ms
}}
"""
WIRE_BYTES = 144  # `GET` with a key of 16 bytes, and a reply of 100, in their framing


def spec_text(**observed):
    """With these fields in an `observed` block that has the service's fingerprint."""
    bare = _SPEC.format(observed="")
    if not observed:
        return bare
    spec = parse_spec(bare).spec
    fields = {"fingerprint": f'"{fingerprint(spec, spec.services[0])}"', **observed}
    return _SPEC.format(observed=f"observed {{ {', '.join(f'{name} = {value}' for name, value in fields.items())} }}")


@pytest.fixture
def without_valgrind(monkeypatch):
    from dslc.host import tools

    find = tools.find_tool
    monkeypatch.setattr(tools, "find_tool", lambda name: None if name == "valgrind" else find(name))
