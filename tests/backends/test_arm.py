"""Under QEMU, Arm clones serve real clients."""

import re
import shlex
import subprocess

import pytest
import yaml

import dslc
from dslc.backends.targets import AARCH64, X86_64
from dslc.lab.run.application import started_application
from dslc.lab.run.start import running
from dslc.model.syscalls import SYSCALLS
from tests.support.arm import QEMU, needs_arm
from tests.support.clones import EXAMPLES, GET, connect, receive
from tests.support.commands import in_process

pytestmark = needs_arm


def test_the_deployed_shop_runs_with_no_error(tmp_path, capfd):
    out, shop = tmp_path / "out", dslc.read(EXAMPLES / "shop.svc")
    assert in_process(capfd, "deploy", shop.path, "--to", "compose", "--target", "aarch64", "-o", out).status == 0
    services = yaml.safe_load((out / "compose.yaml").read_text())["services"]
    assert {service["platform"] for service in services.values()} == {"linux/arm64"}
    for service in shop.model.services:
        script = tmp_path / service.name
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*QEMU, str(out / "images" / service.name / "clone")])} "$@"\n')
        script.chmod(0o755)
    with started_application(shop.model, tmp_path, port=0) as application:
        address = f"127.0.0.1:{application.port}"
        subprocess.run([*QEMU, out / "images/front/probe", "0", address], check=True)
        result = dslc.load(shop, port=application.port, connections=8, requests=80)
        application.require_all_up()
    assert (result.requests, result.errors, result.failed) == (80, 0, 0)


def test_every_system_call_and_way_to_wait(tmp_path):
    steps = ", ".join(f"syscall {it.name} {{ {'file = f' * it.needs_file} }}" for it in SYSCALLS.values())
    ways = {"poll": ("recvmsg", "sendmsg"), "select": ("readv", "writev"), "epoll": ("recvfrom", "sendto")}
    groups = "\n".join(
        f"listen at_{io} {{ protocol = resp }}\n"
        f"threads {io} {{ serves = at_{io}, io = {io}, read = {read}, write = {write}, timeout = 5ms }}"
        for io, (read, write) in ways.items()
    )
    handler = f'handler get {{ match = "GET", {steps}, reply = 3B }}'
    (tmp_path / "a.svc").write_text(f"svc 1\nservice s {{\nfile f {{ }}\n{groups}\n{handler}\n}}\n")
    clone = dslc.build(dslc.read(tmp_path / "a.svc"), tmp_path / "clone", target="aarch64")
    with running(clone, wrapper=[*QEMU, "-strace", "-D", tmp_path / "log"], port=None, patience=60) as server:
        for port in server.ports.values():
            with connect(port) as client:
                client.sendall(GET)
                assert receive(client, 9) == b"$3\r\nxxx\r\n"
    log = (tmp_path / "log").read_text()
    assert all(f" {name}(" in log for name in ("ppoll", "pselect6", "faccessat", "readlinkat", "newfstatat"))
    assert set(re.findall(r"Unknown syscall (\d+)", log)) <= {"293"}  # glibc's `rseq`, which QEMU lacks


def test_an_arm_machine_builds_with_its_own_tools(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert [AARCH64.tool("cc"), AARCH64.tool("as"), X86_64.tool("cc")] == ["cc", "as", "x86_64-linux-gnu-gcc"]


@pytest.mark.parametrize("flags", ["--backend direct", "--emit asm", "--isa x86-64-v2"])
def test_what_only_x86_has_is_refused(tmp_path, capfd, flags):
    result = in_process(
        capfd, "build", EXAMPLES / "kv.svc", "--target", "aarch64", "-o", tmp_path / "a", *flags.split()
    )
    assert result.status == 2
