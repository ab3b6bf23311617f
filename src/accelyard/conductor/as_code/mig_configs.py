"""Find the cards that a config of mig-parted's means on the chosen hosts."""

from sqlalchemy import Connection

from accelyard.conductor.as_code.steps import FileToApply
from accelyard.conductor.inventory.quarantine import find_agent_host
from accelyard.model.as_code import mig_parted
from accelyard.model.as_code.document import Mistakes, Node
from accelyard.model.as_code.fleet_file import CardEntry, FleetFile, HostEntry
from accelyard.model.as_code.mig_parted import Rule
from accelyard.model.errors import Invalid, NotFound, quoted
from accelyard.model.inventory import labels
from accelyard.model.layouts.records import LayoutRecord
from accelyard.store import hosts, layouts


def as_fleet_file(
    conn: Connection, root: Node, asked: FileToApply, mistakes: Mistakes
) -> tuple[FleetFile, list[str]]:
    """Return the file of ours that says the same, and warnings."""
    if asked.prune:
        raise Invalid("A file of mig-parted's lists nothing to prune against. Drop --prune.")
    rules = mig_parted.read(root, asked.config, mistakes)
    mistakes.refuse_if_any()
    entries, warnings, matched = [], [], False
    for host_id, name in _chosen(conn, asked):
        host = HostEntry(root, name)
        records = {record.address: record for record in layouts.on_host(conn, host_id)}
        gpus = layouts.gpus_of_vendor(conn, host_id, mig_parted.NVIDIA)
        for index, (address, product_id) in enumerate(gpus):
            # mig-parted applies the rules in their order, so the last one stands.
            rule = next((rule for rule in rules[::-1] if rule.matches(index, product_id)), None)
            if not rule:
                continue
            matched, record = True, records.get(address)
            if record and record.card.mig_profiles:
                if not (rule.spec.whole and _is_split_otherwise(record)):
                    host.cards[address] = CardEntry(rule.at, rule.spec, on_demand=False)
            elif not rule.spec.whole:
                with mistakes.at(rule.at):
                    warnings.append(_without_mig(rule, f"GPU {index} of {name}, at {address},"))
        entries.append(host)
    if not matched:
        raise NotFound("The config matches no NVIDIA GPU of those hosts.")
    return FleetFile({"hosts": root}, hosts=entries), warnings


def _chosen(conn: Connection, asked: FileToApply) -> list[tuple[int, str]]:
    if bool(asked.hosts) == (asked.selector is not None):
        raise Invalid("A file of mig-parted's names no host. Give either --host or --selector.")
    if asked.selector is None:
        chosen = {host.id: host.name for host in (find_agent_host(conn, n) for n in asked.hosts)}
    elif not (chosen := hosts.selected(conn, labels.selector(asked.selector))):
        raise NotFound(f"No host matches the selector {quoted(asked.selector)}.")
    return sorted(chosen.items(), key=lambda host: host[1])


def _is_split_otherwise(record: LayoutRecord) -> bool:
    """Return whether it has vGPUs or VFs and no MIG. `mig-enabled: false` leaves those alone."""
    layout = record.wanted or record.card.current
    return layout.mig is None and bool(layout.vgpu or layout.vfs)


def _without_mig(rule: Rule, gpu: str) -> str:
    """Pass over a card that `all` takes in, and refuse one that the rule names."""
    problem = f"{gpu} shows no MIG profiles"
    if rule.indexes is not None:
        raise Invalid(f"{problem}.")
    return f"{problem}, so it is left as it is."
