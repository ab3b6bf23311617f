"""What Nova's cycle costs the database. A count that rises here slows every VM's boot."""

from typing import NamedTuple

import sqlalchemy as sa

from accelyard.conductor.periodic import JobName
from tests.support.cloud import ARQS, PROFILES, new_uuid
from tests.support.statements import sent_to_the_driver


class Cost(NamedTuple):
    # BEGIN and COMMIT are statements too.
    statements: int
    # On MariaDB and MySQL. Elsewhere each statement goes by itself.
    round_trips: int
    commits: int


def test_each_of_novas_calls_costs_no_more_than_it_did(cloud, database_url):
    host, instance = cloud.add_host(gpus=8), new_uuid()
    cloud.release(cloud.boot(host))
    cloud.settle()
    cloud.agents_listen = False
    kind = sa.make_url(database_url).get_backend_name()

    def costs(cost, call, *args, **kwargs):
        with sent_to_the_driver() as sent:
            answer = call(*args, **kwargs)
        statements = [sql for trip in sent for sql in trip]
        expected = cost if kind == "mysql" else cost._replace(round_trips=cost.statements)
        assert Cost(len(statements), len(sent), statements.count("COMMIT")) == expected, sent
        return answer

    costs(Cost(1, 1, 0), cloud.alpha.get, f"{PROFILES}?name=PGPU")
    arq = costs(Cost(4, 3, 1), cloud.request)
    # SQLite has one writer, and needs no lock on the instance.
    bind = Cost(12 if kind == "sqlite" else 14, 4, 1)
    assert costs(bind, cloud.bind, arq, host, 2, instance=instance).status_code == 202
    costs(Cost(4, 3, 1), cloud.service.conductor.periodic_jobs.settle, JobName.NOVA)
    (bound,) = costs(Cost(1, 1, 0), cloud.alpha.get, f"{ARQS}?instance={instance}")["arqs"]
    costs(Cost(6, 3, 1), cloud.release, bound)
    with sent_to_the_driver() as sent:
        cloud.service.conductor.periodic_jobs.settle(JobName.PLACEMENT, JobName.OWNERS, force=False)
    assert ["COMMIT"] not in sent


def test_nova_hears_at_once_of_each_bind_of_a_burst_and_a_restart_repeats_none(cloud):
    host, jobs = cloud.add_host(gpus=8), cloud.service.conductor.periodic_jobs
    bound = []
    for bus in range(1, 9):
        bound.append(cloud.boot(host, bus)["uuid"])
        jobs.settle(JobName.NOVA, force=False)
        assert [event["tag"] for event in cloud.nova.events] == bound

    cloud.restart()
    cloud.settle()

    assert [event["tag"] for event in cloud.nova.events] == bound
    assert cloud.sql("SELECT id FROM accelyard_outbox") == []
