"""Compare loans with their agents' journals, and with their clusters' slices and claims."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection

from accelyard.conductor.doctor.context import Diagnosis, DoctorContext
from accelyard.model.findings import Finding, FindingKind
from accelyard.model.kubernetes.clusters import SeenSlice
from accelyard.model.lending.protocol import device_name
from accelyard.model.loans import states
from accelyard.model.loans.records import Lender, LentCard, Loan
from accelyard.model.loans.slices import compare
from accelyard.model.times import spoken
from accelyard.store import clusters
from accelyard.store.lending import lenders, lent_cards, loans, slices


def examine(context: DoctorContext) -> Iterator[Diagnosis]:
    return map(Diagnosis, context.db.read(_findings, context.settled))


def _findings(conn: Connection, settled: datetime) -> list[Finding]:
    lending, cards = lenders.every(conn), lent_cards.every(conn)
    by_uuid = loans.with_uuids(conn, {card.loan_uuid for card in cards})
    findings = [finding for lender in lending.values() for finding in _of_lender(lender)]
    on_node = defaultdict(list)
    for card in cards:
        loan, lender = by_uuid[card.loan_uuid], lending.get(card.host_id)
        findings += _of_card(loan, card, lender, settled)
        if lender:
            on_node[loan.cluster, lender.node].append(card)
    for cluster in clusters.every(conn):
        if cluster.why_stale:  # That is a finding of its own.
            continue
        seen = slices.of_cluster(conn, cluster.id)
        nodes = {each.node: each for each in lending.values() if each.cluster == cluster.name}
        recent = lent_cards.changed_since(conn, settled) if nodes else set()
        for node in sorted({*seen, *nodes}):
            host_id = nodes[node].host_id if node in nodes else None
            unsettled = {device_name(key) for on_host, key in recent if on_host == host_id}
            lent = on_node[cluster.name, node]
            findings += (
                Finding(
                    kind=FindingKind.LOAN_MISMATCH,
                    subject=f"{cluster.name}/{node}:{mismatch.name}",
                    problem=mismatch.problem,
                    remedy=mismatch.remedy,
                )
                for mismatch in compare(lent, seen.get(node, SeenSlice()), unsettled)
            )
    return findings


def _of_lender(lender: Lender) -> Iterator[Finding]:
    if lender.silent_since or lender.revoked_at:
        return
    if lender.problem:
        yield Finding(
            kind=FindingKind.NOT_LENDING,
            subject=lender.host_name,
            problem=f"It cannot lend to {lender.cluster}: {lender.problem.rstrip('.')}.",
            remedy="Check the node's kubelet, and [lending] in the agent's configuration.",
        )
    for stray in lender.strays:
        claims = ", ".join(f"{claim.namespace}/{claim.name}" for claim in stray.claims)
        cause = f"It waits for {claims}" if claims else (stray.failure or "It is on its way back")
        yield Finding(
            kind=FindingKind.LOAN_MISMATCH,
            subject=f"{lender.host_name}:{stray.address}",
            problem=f"No loan holds it, yet {lender.cluster} still has it. {cause.rstrip('.')}.",
            remedy="Let its pods finish, or delete them. Its agent then takes it back.",
        )


def _of_card(
    loan: Loan, card: LentCard, lender: Lender | None, settled: datetime
) -> Iterator[Finding]:
    """Find a card that is held up. A recall may wait for pods, but not beyond the loan's end."""
    command = f"accelyard loan recall {loan.uuid[:8]} --card {card.name}"
    pods = ", ".join(map(str, states.pods_of(card)))
    if unheard := states.why_unheard(loan.cluster, lender):
        problem = f"Nobody can get it back from {loan.cluster}: {unheard}."
        remedy = f"Start its agent with [lending]. If the host is gone, run: {command} --force"
    elif card.recalled_at and card.recalled_at <= settled and pods:
        if not (card.evict or (loan.expires_at and loan.expires_at <= settled)):
            return
        problem = f"It was recalled at {spoken(card.recalled_at)}, and still waits for {pods}."
        remedy = "See what keeps those pods, such as a disruption budget, and delete them."
        remedy = remedy if card.evict else f"Let them finish, or run: {command} --evict"
    elif card.changed_at <= settled and (card.failure or card.recalled_at or not card.step):
        cause = card.failure or "its agent has not gone on with it"
        problem = f"Its loan to {loan.cluster} is held up: {cause.rstrip('.')}."
        remedy = f"Mend that, and its agent goes on. To give the card up, run: {command}"
    else:
        return
    yield Finding(kind=FindingKind.STUCK_LOAN, subject=card.name, problem=problem, remedy=remedy)
