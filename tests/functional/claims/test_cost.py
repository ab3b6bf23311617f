"""What a claim's calls cost the database and Placement."""

import pytest

from accelyard.conductor.periodic import JobName
from tests.support.cloud import CLAIMS
from tests.support.queue import ask, member, set_quota
from tests.support.statements import sent_to_the_driver


def test_each_call_for_a_claim_under_a_quota_costs_no_more_than_it_did(cloud):
    cloud.add_host(gpus=2)
    set_quota(cloud, "alpha", cards=2)
    ann, calls = member(cloud, "ann"), []
    cloud.settle()
    ann.call("DELETE", f"{CLAIMS}/{ask(ann)['uuid']}")
    cloud.settle()
    cloud.agents_listen, cloud.placement.before_call = False, calls.append

    def costs(statements, to_placement, method, path, body=None):
        calls.clear()
        with sent_to_the_driver() as sent:
            answer = ann.call(method, path, body)
        assert answer.ok, answer.text
        assert sum(map(len, sent)) <= statements, sent
        assert [call.split()[0] for call in calls] == to_placement, calls
        return answer.json()

    # Who has the card in Placement is read both before the bind and after it.
    claim = costs(34, ["PUT", "GET", "GET"], "POST", CLAIMS, {"duration": "1h"})
    path = f"{CLAIMS}/{claim['uuid']}"
    extended = costs(14, [], "POST", f"{path}/extend", {"duration": "2h"})
    assert costs(2, [], "GET", path) == extended != claim
    released = costs(19, ["DELETE"], "DELETE", path)
    assert costs(2, [], "GET", path) == released


@pytest.mark.only_on("sqlite")
def test_the_jobs_for_claims_read_none_that_has_ended(cloud):
    """SQLite has no statistics, so it takes any index for a good one."""
    with sent_to_the_driver() as sent:
        jobs = JobName.CLAIMS, JobName.ALLOCATIONS, JobName.LOAN_RETURNS
        cloud.service.conductor.periodic_jobs.settle(*jobs)
    queries = {sql for trip in sent for sql in trip if "FROM accelyard_claims" in sql}

    def steps_with_history(conn, count):
        conn.exec_driver_sql(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
            "INSERT INTO accelyard_claims (uuid, state, project_id, user_id, profile_name, "
            "created_at) SELECT hex(randomblob(16)), 'released', 'p', 'u', 'x', '2020' FROM n",
            (count,),
        )
        steps, driver = [], conn.connection.driver_connection
        driver.set_progress_handler(lambda: steps.append(1), 1)
        for sql in queries:
            driver.execute(sql, [""] * sql.count("?")).fetchall()
        driver.set_progress_handler(None, 1)
        return len(steps)

    few, many = (cloud.service.db.write(steps_with_history, count) for count in (1, 1000))
    assert len(queries) >= 5 and many < few + 100
