"""Three Unix users share two cards with `accelyard run`, on a host with `[agent] enforce`.

The tests share one machine, and run in order.
"""

import json

import pytest

from machinelab.qemu import Hardware
from tests.integration.machine import agent_only
from tests.integration.machine.deployment import HOST, UNITS, eventually

CARDS = {"0000:01:00.0", "0000:02:00.0"}
USERS = ("ann", "bo", "cy")
HARDWARE = Hardware(
    devices=(
        *(f"pcie-root-port,id=slot{number},slot={number}" for number in (1, 2)),
        *(f"bochs-display,bus=slot{number},romfile=" for number in (1, 2)),
    )
)
LOGINS = ("cron", "libpam-systemd", "openssh-server")
AGENT_CONFIG = """
[agent]
enabled_drivers = pci_driver
driver_timeout = 600
enforce = true
[pci]
passthrough_whitelist = {"vendor_id": "1234"}
"""
# It prints what its user can open. The other devices are there to show that they stay open.
PROBE = """
for card in /dev/dri/by-path/pci-*-card; do
  if (: <> $card) 2> /dev/null; then basename $card -card | cut -c5-; fi
done
for other in fuse ptmx null; do (: <> /dev/$other) && echo $other; done
"""
OTHERS = {"fuse", "ptmx", "null"}
# It fails unless its card is open to it from its first moment.
JOB = """
exec 3<> /dev/dri/by-path/pci-$ACCELYARD_ADDRESSES-card
echo $ACCELYARD_ADDRESSES > card
until test -e stop; do sleep 2; done
exit 7
"""
# As on a host with GPUs, the cards' permissions let everybody in. Each user also gets a session
# that is older than the agent, and runs the probe whenever it is asked to.
PREPARE = f"""
ln -s /opt/accelyard/bin/accelyard /usr/local/bin/
echo 'SUBSYSTEM=="drm", MODE="0666"' > /etc/udev/rules.d/99-open.rules
printf 'bochs\\nfuse\\n' > /etc/modules-load.d/lab.conf
udevadm control --reload
udevadm trigger --subsystem-match drm
modprobe -a bochs fuse
systemctl unmask systemd-logind systemd-user-sessions
systemctl start systemd-logind systemd-user-sessions
udevadm settle --timeout 600
ssh-keygen -q -t ed25519 -N '' -f /root/key
for user in {" ".join(USERS)}; do
  useradd --create-home --password '*' $user
  install -D -m 644 /root/key.pub /home/$user/.ssh/authorized_keys
  mkfifo -m 666 /home/$user/ask /home/$user/answer
  systemd-run --unit session-of-$user su -l $user -c \
    'while read line < ask; do sh /opt/probe.sh > answer; done'
done
"""
WAYS_IN = {
    "su": "su -l {0} -c 'sh /opt/probe.sh'",
    "ssh": "ssh -tt -q -i /root/key -o StrictHostKeyChecking=no {0}@127.0.0.1 sh /opt/probe.sh",
    "old session": "echo > /home/{0}/ask; cat /home/{0}/answer",
}
FROM_CRON = """
for user in {0}; do
  echo "* * * * * $user sh /opt/probe.sh > cron.new; mv cron.new cron"
done > /etc/cron.d/probe
for user in {0}; do until test -e /home/$user/cron; do sleep 3; done; done
rm /etc/cron.d/probe
"""


@pytest.fixture(scope="module")
def host(boot, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with agent_only.running(boot, HARDWARE, folder, packages=LOGINS) as host:
        unit = "accelyard-enforce.service"
        host.machine.write(f"/etc/systemd/system/{unit}", (UNITS / unit).read_text())
        host.machine.write("/opt/probe.sh", PROBE)
        host.machine.write("/opt/job.sh", JOB)
        host.machine.run(PREPARE)
        host.accelyard("profile", "create", "card", "--class", "CUSTOM_PCI")
        for user in USERS:
            host.accelyard("user", "add", user, "--project", "lab")
        host.accelyard("quota", "set", "lab", "--cards", 3)
        yield host


def cards_in(output):
    opened = set(output.split())
    assert opened - CARDS == OTHERS
    return opened & CARDS


def can_open(host, way="su"):
    """Return the cards that each user can open, after logging in that way."""
    return {user: cards_in(host.machine.run(WAYS_IN[way].format(user))) for user in USERS}


def start_run(host, user):
    line = "accelyard run card -- sh /opt/job.sh 2> said; echo $? > status"
    host.machine.run(f"systemd-run --unit run-of-{user} su -l {user} -c '{line}'")


def read(host, user, name):
    return host.machine.attempt(f"cat /home/{user}/{name}").stdout.strip()


def card_of(host, user):
    eventually(lambda: read(host, user, "card") or read(host, user, "status"))
    assert not read(host, user, "status"), read(host, user, "said")
    return read(host, user, "card")


def finish(host, user):
    host.machine.run(f"touch /home/{user}/stop")
    assert eventually(lambda: read(host, user, "status")) == "7"


def test_unclaimed_cards_are_closed_and_a_program_that_was_there_before_is_listed(host):
    assert can_open(host, "old session") == dict.fromkeys(USERS, CARDS)
    host.machine.run(
        "systemd-run --unit early --uid cy sh -c 'exec sleep infinity <> /dev/dri/card0'"
    )

    host.start_agent(AGENT_CONFIG)

    (use,) = eventually(lambda: host.api("GET", "/unclaimed_uses")["unclaimed_uses"])
    assert (use["user"], use["program"], use["holder_uuid"]) == ("cy", "sleep", None)
    eventually(lambda: host.api("GET", "/hosts")["hosts"][0]["problems"] == [])
    assert can_open(host, "old session") == {user: set() for user in USERS}
    assert cards_in(host.machine.run("sh /opt/probe.sh")) == CARDS
    host.machine.run("systemctl stop early")
    host.wait_for_state(use["address"], "available")


def test_two_run_at_once_a_third_waits_and_none_can_open_anothers_card(host):
    start_run(host, "ann")
    start_run(host, "bo")
    anns, bos = card_of(host, "ann"), card_of(host, "bo")
    start_run(host, "cy")
    eventually(lambda: "number 1 in the queue" in read(host, "cy", "said"))

    assert {anns, bos} == CARDS
    expected = {"ann": {anns}, "bo": {bos}, "cy": set()}
    for way in WAYS_IN:
        assert can_open(host, way) == expected, way
    host.machine.run(FROM_CRON.format(" ".join(USERS)))
    assert {user: cards_in(read(host, user, "cron")) for user in USERS} == expected

    assert not read(host, "cy", "card")
    finish(host, "ann")
    assert card_of(host, "cy") == anns
    expected = {"ann": set(), "bo": {bos}, "cy": {anns}}
    assert can_open(host, "old session") == expected

    host.machine.run("systemctl stop accelyard-agent; systemctl daemon-reload")
    assert can_open(host) == expected
    before = host.last_report()
    host.machine.run("systemctl start accelyard-agent")
    eventually(lambda: host.last_report() != before)
    for user, card in (("bo", bos), ("cy", anns)):
        finish(host, user)
        host.wait_for_state(card, "available")


def test_after_a_reboot_the_cards_are_closed_before_anybody_can_log_in(host):
    made = host.machine.run("su -l bo -c 'accelyard claim create card --format json'")
    (card,) = json.loads(made)["cards"]
    # The agent is kept from starting, so that what follows is the work of the other unit.
    host.machine.write(
        "/etc/systemd/system/accelyard-agent.service.d/late.conf",
        "[Unit]\nConditionPathExists=/run/late",
    )
    host.machine.run("systemctl enable accelyard-agent")

    host.machine.reboot()

    def time_of(unit, event):
        return int(host.machine.run(f"systemctl show -P ExecMain{event}TimestampMonotonic {unit}"))

    assert time_of("accelyard-agent", "Start") == 0
    assert can_open(host) == {"ann": set(), "bo": {card["address"]}, "cy": set()}
    # The lab masks the unit that permits other logins again at each boot.
    assert 0 < time_of("accelyard-enforce", "Exit") < time_of("cron", "Start")


def test_a_failure_is_shown_and_turning_it_off_opens_the_cards(host):
    folder = "/etc/systemd/system/accelyard-agent.service.d"
    host.machine.write(f"{folder}/late.conf", "[Service]\nCapabilityBoundingSet=~CAP_NET_ADMIN")
    host.machine.run("systemctl daemon-reload; systemctl start accelyard-agent")
    eventually(lambda: "needs CAP_SYS_ADMIN and" in host.accelyard("host", "show", HOST))

    host.machine.run(
        f"rm -r {folder}; sed -i /enforce/d /etc/accelyard/agent.conf\n"
        "systemctl daemon-reload; systemctl restart accelyard-agent"
    )

    eventually(lambda: host.api("GET", "/hosts")["hosts"][0]["problems"] == [])
    assert can_open(host) == dict.fromkeys(USERS, CARDS)
