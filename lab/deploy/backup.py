"""Backs an agent up, loses all but the backup, restores it and rotates its key, with the steps of docs/backup.md."""

import json

from lab.commands import say
from lab.deploy import manual
from lab.deploy.checks import expect, failure_of
from lab.deploy.installs import ByHelm, ByManifests
from lab.deploy.pods import NAMESPACE, Pods

_NOTE = "the orders database fails over on Sundays"


def play_with_manifests(pods: Pods) -> None:
    _play(pods, ByManifests(pods))


def play_with_helm(pods: Pods) -> None:
    _play(pods, ByHelm(pods))
    revisions = json.loads(pods.cluster.helm("history", "shop", f"--namespace={NAMESPACE}", "--output=json"))
    expect(len(revisions) == 1, "no revision with the old keys is left to roll back to", revisions)


def _play(pods: Pods, way: ByManifests | ByHelm) -> None:
    way.install()
    readers_token = pods.bulkhead("users", "add", "lee", "--role", "reader").strip()
    pods.bulkhead("ask", "what is unhealthy in shop?")
    pods.bulkhead("memory", "add", _NOTE)
    before, head = _held(pods), pods.get("/audit/verify")["head"]
    expect(all(before) and _NOTE in str(before), "the agent has a thread, a memory and people", before)

    def expect_all_kept(when: str) -> None:
        held = _held(pods)
        expect(held == before, f"{when}, it has the same thread, memory and people", held)
        expect(pods.get("/threads", readers_token), f"{when}, a person's token still works")
        expect(pods.get(f"/audit/verify?head={head}")["ok"], f"{when}, its audit log goes on from where it was")
        expect(pods.bulkhead("exec", "--", "echo", "ran") == "ran\n", f"{when}, it runs a call")

    say("backing up")
    way.prepare_directory()
    manual.take_steps(pods, "Stop", "Back up", "Start")
    way.sign_in()
    expect_all_kept("after the backup")

    say("deleting the namespace, the volume and the master key")
    file = pods.workplace / "shop.backup"
    backup = file.read_bytes()
    pods.clear()
    way.install()
    expect(pods.get("/threads") == [], "a new install has no thread")
    say("restoring")
    file.write_bytes(backup)
    _replace_volume(pods, way, "Restore")
    expect_all_kept("after the restore")

    say("rotating the master key")
    file.unlink()
    old_token, old_keys = pods.token, _store_keys(pods)
    _replace_volume(pods, way, "Back up", "Rotate")
    expect_all_kept("after the rotation")
    expect(old_keys and not old_keys & _store_keys(pods), "the pod has none of its old keys")
    refusal = failure_of(lambda: pods.get("/threads", old_token))
    expect("401" in refusal, "the owner's old token is refused", refusal)


def _replace_volume(pods: Pods, way: ByManifests | ByHelm, *steps: str) -> None:
    way.prepare_directory()
    manual.take_steps(pods, "Stop", *steps, "Fill the volume")
    way.load_keys()
    manual.take_steps(pods, "Start")
    way.sign_in()


def _held(pods: Pods) -> list[object]:
    """Return something from each store. A memory's text is kept in a file, and not in a database."""
    threads = [pods.get(f"/threads/{each['id']}")["answer"] for each in pods.get("/threads")]
    memories = [pods.get(f"/memory/{each['id']}")["text"] for each in pods.get("/memory")]
    return [threads, memories, [each["name"] for each in pods.get("/users")]]


def _store_keys(pods: Pods) -> set[str]:
    found = set()
    for part in ("runtime", "proxy", "identity"):
        keys = json.loads(pods.secret(part, "keys.json"))
        found |= {value for name, value in keys.items() if name.endswith("key") and value}
    return found
