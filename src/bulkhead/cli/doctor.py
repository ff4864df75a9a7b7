"""`bulkhead doctor`: checks an agent by using it.

It runs a real cell, sends each service one harmless GET, and has the model make one tool call.
"""

import shlex
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from typer import Context, Exit, Typer

from bulkhead import __version__
from bulkhead.cell.supervisor import image_manifest, machine
from bulkhead.cli.shared.notices import STALE
from bulkhead.cli.shared.session import Session
from bulkhead.cli.shared.terminal import out, say
from bulkhead.common.errors import BulkheadError
from bulkhead.common.text.safe import one_line
from bulkhead.common.types import Json
from bulkhead.common.upstreams import MODEL
from bulkhead.config.agent import Agent, Sandbox
from bulkhead.config.connectors import ConnectorSettings, Platform
from bulkhead.config.databases import DatabaseConnector
from bulkhead.config.load import file_in, load
from bulkhead.connectors import kind_class

app = Typer()

Level = Literal["ok", "warn", "FAIL"]
# A check's level, what was checked, and what was found.
Check = tuple[Level, str, str]

_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "bold red"}
# Without these, triage and the services' Python libraries still work.
_OPTIONAL = ("az", "mysql", "psql", "redis-cli")
_PROGRAMS = {"bash": "bash -c :", "curl": "curl --version", "python": "python3 -c 'import bulkhead.triage'"}


@app.command()
def doctor(context: Context) -> None:
    failed = False
    for level, name, detail in _checks(context.obj):
        say((f"{level:<5}", _STYLES[level]), (f"{name:<18} ", "bold"), detail, console=out)
        failed |= level == "FAIL"
    raise Exit(1 if failed else 0)


def _checks(directory: Path) -> Iterator[Check]:
    stage = "machine"
    try:
        bwrap = machine.try_namespaces()
        if not _uses_a_vm(directory):
            machine.try_nesting(bwrap)
        yield "ok", stage, f"{bwrap} can make namespaces"
        stage = "agent.toml"
        if not file_in(directory).exists():
            yield "warn", stage, f"There is none in {directory.resolve()}. `bulkhead init` writes one."
            return
        config = load(directory.resolve())
        yield "ok", stage, f"{config.name}, in {config.mode} mode"
        if image := config.sandbox.image:
            stage = "image"
            manifest = image_manifest.read(image)
            if altered := image_manifest.altered(image, manifest):
                raise BulkheadError(
                    f"{image / altered[0]} does not have the digest in its manifest. Build another image."
                )
            yield "ok", stage, f"{manifest.profile}, built {manifest.built[:10]}, and its files have their digests"
        stage = "cell"
        with Session(directory) as session:
            report = session.supervisor("examine")
            yield "ok", stage, f"all five compartments run; the master key is in {report['key']}"
            if (running := report.get("version", "0.1.0")) != __version__:  # Release 0.1.0 reports no version.
                yield "warn", stage, f"It still runs Bulkhead {running}, and this is {__version__}. Restart it."
            yield from _check_backend(config.sandbox)
            if session.hello["stale"]:
                yield "warn", stage, STALE
            for warning in report["warnings"]:
                yield "warn", stage, warning
            yield from _check_programs(session, config)
            platforms = [name for name, each in config.connectors.items() if isinstance(each, Platform)]
            for name, found in report["probes"].items():
                if name == MODEL:
                    yield from _check_model(found)
                elif "account" in found:
                    yield _check_database(f"connector {name}", found, config.connectors[name])
                else:
                    yield _check_connector(f"connector {name}", found, lists_scope=name in platforms)
            if config.slack or config.oidc:
                from bulkhead.cli import doctor_team

                yield from doctor_team.checks(session, config)
            if not config.model:
                yield "ok", "model", "none, so findings from the skills are the answer"
    except BulkheadError as error:
        yield "FAIL", stage, str(error)


def _uses_a_vm(directory: Path) -> bool:
    try:
        return load(directory.resolve()).sandbox.backend == "microvm"
    except BulkheadError:  # The next check reports it.
        return False


def _check_backend(sandbox: Sandbox) -> Iterator[Check]:
    if sandbox.backend == "namespaces":
        how, gap = "on an image" if sandbox.image else "on this host's /usr", "an exploit of this host's kernel"
    else:
        how = f"with {sandbox.accel}, {sandbox.cpus} CPUs and {sandbox.memory_mib} MiB"
        gap = "an exploit of the VM's kernel from reaching this agent's other calls"
    yield "ok", "sandbox", f"{sandbox.backend} backend, {how}. It does not stop {gap}"
    if (sandbox.backend, sandbox.accel) == ("microvm", "tcg"):
        yield "warn", "sandbox", 'Emulation is slow, and QEMU does not count it as a security boundary. Prefer "kvm".'


def _check_programs(session: Session, config: Agent) -> Iterator[Check]:
    commands = _PROGRAMS | {
        f"mcp {name}": shlex.join(["type", "-P", each.command[0]]) for name, each in config.mcp.items()
    }
    for connector in config.connectors.values():
        commands |= kind_class(connector.kind).programs
    for name, command in commands.items():
        result = session.post("/calls", command=command, timeout=60)
        if result["exit_code"]:
            advice = "Install it, or add its folder to sandbox.paths."
            if config.sandbox.image:
                advice = "Build an image with it: `bulkhead image build --help` shows how."
            elif name == "python":
                advice = f"Root's calls run as another user, who must be able to read it: chmod -R o+rX {sys.prefix}"
            said = one_line(result["stderr"].strip().rpartition("\n")[2]) or "not found"
            yield "warn" if name in _OPTIONAL else "FAIL", name, f"It does not run in the sandbox ({said}). {advice}"


def _check_model(found: Json) -> Iterator[Check]:
    if "problem" in found:
        yield "FAIL", "model", found["problem"]
    else:
        yield "ok", "model", f"it called a tool over {found['api']}, in {found['seconds']:.1f} s{_token_note(found)}"
    for warning in filter(None, [found.get("warning"), *found.get("warnings", ())]):
        yield "warn", "model", warning


def _token_note(found: Json) -> str:
    """Describe the short-lived token that a probe used, if it used one."""
    return f", with a {found['kind']} token that is good until {found['expires']}" if found.get("expires") else ""


def _check_database(name: str, found: Json, settings: ConnectorSettings) -> Check:
    assert isinstance(settings, DatabaseConnector)
    account = found["account"]
    said = f"{one_line(account['server'])}, as {one_line(account['name'])}{_token_note(found)}"
    server, existing, cure = account["server"], one_line(account["name"]), "To let it see them"
    if account["privileged"]:
        lack = "That account can do much more than monitoring needs, so only the gate stands in a write's way"
        existing, cure = "", "To make a better one"
    elif not account["monitors"]:
        lack = "That account cannot see other sessions, so triage will miss most faults"
    else:
        if not account["ends_sessions"]:
            said += ". That account cannot end other sessions, even after a yes. To let it:\n"
            said += f"    {settings.ending_sessions(server, existing)}"
        return ("warn", name, found["warning"]) if "warning" in found else ("ok", name, said)
    statements = textwrap.indent(settings.monitoring_role(server, existing), " " * 4)
    return "warn", name, f"{said}. {lack}. {cure}:\n{statements}"


def _check_connector(name: str, found: Json, lists_scope: bool) -> Check:
    """Judge a connector's answer to its probe. One that `lists_scope` was asked for the first item of its scope."""
    if "problem" in found:
        return "FAIL", name, found["problem"]
    status = found["status"]
    if status == 401:
        return "FAIL", name, "It answered 401: its credential is missing, wrong or expired."
    if lists_scope and status in (403, 404):
        return (
            "FAIL",
            name,
            f"It answered {status} for the first of its list. Check that name, and the identity's rights.",
        )
    if "warning" in found:
        return "warn", name, found["warning"]
    level: Level = "warn" if status == 403 or status >= 500 else "ok"
    return level, name, f"reachable (it answered {status}){_token_note(found)}"
