"""`make test-upgrade`: from the last release to this one, and on through two that are made up."""

from contextlib import ExitStack

from oslab.layout import HOSTS
from tests.integration.upgrade import releases
from tests.integration.upgrade.clouds import CARDS, PATIENCE_S, RealNova, Stub
from tests.integration.upgrade.deployment import Deployment, Traffic
from tests.support.cloud import ARQS
from tests.support.waiting import wait_for

WITHDRAWALS = {"host.withdraw", "device.missing", "device.stale", "device.replaced"}


def test_no_boot_fails_and_no_card_is_withdrawn(request, database_url, tmp_path, commands):
    last, this, expanding, contracting = (
        make(tmp_path / make.__name__)
        for make in (releases.last, releases.this, releases.expanding, releases.contracting)
    )
    with ExitStack() as undo:
        lab = request.config.getoption("--lab")
        cloud = RealNova(lab.resolve()) if lab else Stub(tmp_path, undo)
        fleet, traffic = Deployment(cloud, database_url, tmp_path, commands), Traffic(cloud)

        def upgrade(release):
            done = release.run("db", "upgrade", *fleet.config, "--state-dir", tmp_path / "db")
            return done.stdout + done.stderr

        def versions(program):
            listed = cloud.call("GET", "/api/v1/versions")["versions"]
            return sorted(each["version"] for each in listed if each["program"] == program)

        fleet.replace_replica(0, last)
        for host in HOSTS:
            fleet.replace_agent(host, last)
        wait_for(lambda: len(cloud.providers()) == len(HOSTS) * len(CARDS), PATIENCE_S)
        cloud.prepare()
        lasting = undo.enter_context(cloud.vm(HOSTS[0], lasting=True))
        (held,) = cloud.call("GET", f"{ARQS}?instance={lasting}")["arqs"]
        with traffic.running():
            fleet.replace_agent(HOSTS[0], this)
            traffic.goes_on("an agent of this release reports to the last release's server")
            fleet.replace_agent(HOSTS[0], last)
            assert "Stop every server" in upgrade(this)

        fleet.stop_replica(0)
        for number in (0, 1):
            fleet.replace_replica(number, this)
        with traffic.running():
            traffic.goes_on("the last release's agents report to this release")
            assert versions("agent") == [last.version] * 2
            for host in HOSTS:
                fleet.replace_agent(host, this)
                traffic.goes_on(f"the agent of {host} is replaced")
            assert versions("agent") == versions("server") == [this.version] * 2

            assert f"to {releases.NEXT}." in upgrade(expanding)
            traffic.goes_on("the schema is expanded")
            fleet.replace_replica(0, this)
            traffic.goes_on("this release has restarted on the expanded schema")
            fleet.replace_replica(1, expanding)
            traffic.goes_on("two releases serve")
            assert versions("server") == sorted([this.version, expanding.version])
            assert f"(version {this.version}, schema" in upgrade(contracting)
            fleet.replace_replica(0, expanding)
            traffic.goes_on("the next release serves")

            fleet.replace_replica(1, contracting)
            traffic.goes_on("a replica of the release after it has contracted the schema")
            fleet.stop_replica(0)
            refused = this.run(*fleet.serve_command(0))
            assert refused.returncode and "contracted by a newer Accelyard" in refused.stderr
            fleet.replace_replica(0, contracting)
            traffic.goes_on("that release serves")

        assert versions("server") == [contracting.version] * 2
        assert cloud.call("GET", "/api/v1/versions")["schemas"] == {
            "current": releases.AFTER_NEXT,
            "oldest_usable": releases.NEXT,
        }
        assert cloud.call("GET", ARQS)["arqs"] == [held]
        # A card is checked for a moment after each VM.
        assert traffic.states <= {"available", "allocated", "checking"}
        for action in WITHDRAWALS:
            assert cloud.call("GET", f"/api/v1/events?action={action}")["events"] == []
        print(f"{traffic.boots.total()} VMs were booted and deleted by {cloud.name}. None failed.")
