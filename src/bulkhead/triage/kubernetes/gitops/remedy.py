"""Fits a fix to whatever manages its object, so that it lasts, and tells a person what is left to do."""

import shlex
from dataclasses import replace
from itertools import pairwise

from bulkhead.triage import forges, revert
from bulkhead.triage.finding import code, plain
from bulkhead.triage.kubernetes.fault import Fault
from bulkhead.triage.kubernetes.gitops import commits, history, releases
from bulkhead.triage.kubernetes.gitops.managers import Manager, managers
from bulkhead.triage.kubernetes.gitops.records import RESOURCES, Unread
from bulkhead.triage.kubernetes.snapshot import Snapshot


def made_to_last(snapshot: Snapshot, fault: Fault) -> Fault:
    if not (fault.fix and (edit := fault.edit)):
        return fault
    if snapshot.lacks(edit.object):
        return _creating(snapshot, fault)
    item = snapshot.objects.get(edit.object)
    if not item:
        return replace(fault, advice=(f"Triage did not see {plain(edit.object)}, so it cannot tell what manages it.",))
    chain, direct = managers(snapshot.records, item), fault.fix
    rollout, reverted = history.bad_rollout(snapshot, edit), history.reverted(snapshot, edit)
    fault = _advised(fault, *(_who(each, plain(edit.object)) for each in chain[:1]))
    if chain and chain[0].is_helm and rollout:
        fault = _advised(fault, releases.rollback_advice(snapshot, chain[0].ref, rollout))
        if reverted and releases.is_new_release(snapshot, chain[0].ref, rollout):
            anew = f"{reverted.evidence}. Helm released it anew, after a revision without it"
            return replace(fault, evidence=[*fault.evidence[:19], anew])
    if reverted:
        cause, evidence = f"{reverted.clause}, and {fault.cause}", [*fault.evidence[:19], reverted.evidence]
        fault = replace(fault, cause=cause, evidence=evidence)
        if reverted.undone:
            again = f"To apply it again, run {code(_paused(snapshot, fault, chain).fix or direct)}."
            return _without_fix(fault, f"No fix is offered, because a person has had it undone. {again}")
        if reverted.deliberate:
            return _without_fix(fault, "No fix is offered, because it would take back a rollback made with kubectl.")
    if chain:
        fault = _at_the_source(snapshot, fault, chain, rollout, may_repeat=not reverted)
    if reverted and fault.fix == direct:
        return _without_fix(fault, "The direct fix is not offered, because it did not last. Correct what deploys this.")
    return fault


def _advised(fault: Fault, *sentences: str) -> Fault:
    return replace(fault, advice=(*fault.advice, *sentences))


def _without_fix(fault: Fault, why: str) -> Fault:
    return _advised(replace(fault, fix=None, check=None), why)


def _who(manager: Manager, managed: str) -> str:
    return f"{managed} {'is' if manager.certain else 'may be'} managed by {manager}. {manager.effect}"


def _creating(snapshot: Snapshot, fault: Fault) -> Fault:
    """A new object has no manager, so nothing needs to be paused for it."""
    item = snapshot.objects.get(fault.object)
    chain = managers(snapshot.records, item) if item else []
    if not (chain and chain[0].certain):
        return fault
    stays = "The fix leaves it as it is, and creates an object by hand. Add that object to the same source."
    return _advised(fault, f"{plain(fault.object)} is managed by {chain[0]}. {stays}")


def _at_the_source(
    snapshot: Snapshot, fault: Fault, chain: list[Manager], rollout: history.Rollout | None, *, may_repeat: bool
) -> Fault:
    """Make the fix a pull request if that is possible, and otherwise put the pauses before it."""
    paused = _paused(snapshot, fault, chain)
    command, said = _pull_request(snapshot, chain[0], rollout) if rollout else (None, [])
    if not command:
        return _advised(paused, *said)
    # Nothing changes in the cluster until someone merges, so a check would fail.
    proposed = _advised(replace(fault, fix=command, check=None), *said)
    if not paused.fix or not (chain[0].pause or may_repeat):
        return proposed
    sooner = f"To roll back without waiting for the merge, run {code(paused.fix)}."
    return _advised(proposed, sooner, *paused.advice[len(fault.advice) :])


def _paused(snapshot: Snapshot, fault: Fault, chain: list[Manager]) -> Fault:
    pauses = [(each, each.pause) for each in chain if each.pause]
    if not pauses:
        return fault
    # The outermost stops first, or it would undo the pause of the one that it manages.
    stops = [snapshot.kubectl(each.ref.namespace, *pause.stop) for each, pause in reversed(pauses)]
    resumes = [snapshot.kubectl(each.ref.namespace, *pause.resume) for each, pause in pauses]
    checks = [f"({fault.check})"] if fault.check else []
    for each, pause in pauses:
        if pause.held:
            path, wanted = pause.held
            name = f"{RESOURCES[each.ref.kind]}/{each.ref.name}"
            get = snapshot.kubectl(each.ref.namespace, "get", name, "-o", f"jsonpath={path}")
            complaint = shlex.quote(f"{each} is not known to be paused")
            checks.append(
                f'{{ held=$({get}) && [ "$held" = {shlex.quote(wanted)} ] || {{ echo {complaint}; false; }}; }}'
            )
    stopped = " and ".join(str(each) for each, pause in pauses if pause.held)
    return _advised(
        replace(fault, fix=" && ".join([*stops, fault.fix or ""]), check=" && ".join(checks)),
        *(_who(parent, plain(child.ref)) for child, parent in pairwise(chain)),
        f"The direct change comes after a pause of {stopped}. That also holds back all else that is deployed that way.",
        f"Correct the source first, or the fault comes back. Then resume with {code(' && '.join(resumes))}.",
    )


def _pull_request(snapshot: Snapshot, manager: Manager, rollout: history.Rollout) -> tuple[str | None, list[str]]:
    """Return the command that opens a pull request, if one can be opened, and what a person should know."""
    try:
        found = commits.culprit(snapshot.records, manager.resource, rollout) if manager.resource else None
    except Unread as why:
        return None, [f"No commit is named, because {why}."]
    if not found:
        return None, []
    tie = f"The bad rollout began as it synced commit {found.bad[:12]}. The commit before that was {found.good[:12]}."
    # Saved files are diagnosed on the host, where there is no connector.
    if not (snapshot.context and (repository := forges.covering(found.url))):
        return None, [tie]
    wanted = revert.Revert(repository, found.good, found.bad, found.path, found.branch)
    if isinstance(prepared := revert.prepare(wanted), str):
        return None, [tie, f"No pull request is offered: {plain(prepared)}."]
    opens = f"The fix opens a pull request in {plain(repository.name)}. {plain(prepared.summary)}"
    return wanted.command(), [tie, f"{opens} Nothing changes in the cluster until it is merged and synced."]
