"""A list of the whole fleet is answered from memory, yet is never behind the database."""

from tests.support.hardware import card
from tests.support.statements import just_before, sent_to_the_driver

EARLIER = "'2020-01-02 03:04:05.000000'"
# Each is made behind the server's back, as by another replica, a restore or an operator's SQL.
CHANGES = {
    "deployables": [
        "UPDATE accelyard_deployables SET total = 2",
        "UPDATE accelyard_deployables SET bitstream_id = ''",
        "UPDATE accelyard_deployables SET bitstream_id = NULL",
        "UPDATE accelyard_deployables SET driver_name = LOWER(driver_name)",
        f"UPDATE accelyard_deployables SET updated_at = {EARLIER}",
        "UPDATE accelyard_attributes SET value = 'other' WHERE id = 1",
        "UPDATE accelyard_attributes SET id = 100 WHERE id = 1",
        "DELETE FROM accelyard_attributes WHERE id = 2",
    ],
    "devices": [
        "UPDATE accelyard_devices SET model = 'other' WHERE id = 2",
        "UPDATE accelyard_hosts SET root_name = 'renamed'",
        "UPDATE accelyard_hosts SET quarantine = 'on fire'",
    ],
}


def test_a_change_by_anybody_shows_in_the_very_next_list(make_cloud):
    cloud = make_cloud(alone=True)
    cloud.add_host(gpus=2)
    for name, changes in CHANGES.items():
        for change in changes:
            before = cloud.admin.get(f"/v2/{name}", version="2.3")
            cloud.service.db.write(lambda conn, sql=change: conn.exec_driver_sql(sql))

            after = cloud.admin.get(f"/v2/{name}", version="2.3")

            assert after != before, change
            unkept = f"/v2/{name}?filters.field=sort_dir&filters.value=asc"
            assert after == cloud.admin.get(unkept, version="2.3")


def test_an_unchanged_list_costs_one_query_even_after_a_bind(make_cloud):
    cloud = make_cloud(alone=True)
    host = cloud.add_host(gpus=2)
    first = cloud.admin.get("/v2/deployables")
    cloud.boot(host)

    with sent_to_the_driver() as sent:
        assert cloud.admin.get("/v2/deployables") == first
    assert len(sent) == 1


def test_a_caller_never_gets_the_answer_that_was_kept_for_another(make_cloud, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text('"cyborg:deployable:get_all": "@"')
    cloud = make_cloud(f"[oslo_policy]\npolicy_file = {policy}", alone=True)
    cloud.add_host(gpus=1)
    image = "UPDATE accelyard_deployables SET bitstream_id = 'private'"
    cloud.service.db.write(lambda conn: conn.exec_driver_sql(image))

    def listed(user, path="/v2/deployables", **more):
        return user.call("GET", path, **more).text

    assert "private" in listed(cloud.admin)
    assert "private" not in listed(cloud.alpha)
    assert "//localhost" in listed(cloud.alpha, headers={"Host": "localhost"})
    assert "status" in listed(cloud.admin, "/v2/devices", version="2.3")
    assert "status" not in listed(cloud.admin, "/v2/devices", version="2.0")


def test_a_list_after_a_change_reads_only_the_rows_near_it(make_cloud):
    cloud = make_cloud(alone=True)
    for name in ("a", "b"):
        cloud.add_host(name).send(*(card(name, bus) for bus in range(1, 36)))
    ids = [row[0] for row in cloud.sql("SELECT id FROM accelyard_deployables ORDER BY id")]

    def change(*statements):
        for sql in statements:
            cloud.service.db.write(lambda conn, sql=sql: conn.exec_driver_sql(sql))

    def listed_right():
        """Returns how many queries that took."""
        with sent_to_the_driver() as sent:
            listed = cloud.admin.get("/v2/deployables")
        assert listed == cloud.admin.get("/v2/deployables?filters.field=sort_dir&filters.value=asc")
        return len(sent)

    grow = "UPDATE accelyard_deployables SET total = total + 1 WHERE id IN ({})"
    # The checksums, and for each stretch that has changed, its rows, attributes and checksums.
    assert listed_right() == 1 + 3
    change(grow.format(f"{ids[0]}, {ids[-1]}"))
    assert listed_right() == 1 + 3 + 3
    assert listed_right() == 1

    # While one part is read, another row of it changes and so does one that was thought settled.
    change(grow.format(ids[0]))
    meanwhile = [grow.format(f"{ids[1]}, {ids[-1]}")]
    with just_before(
        "SELECT accelyard_attributes.", lambda _: meanwhile and change(meanwhile.pop())
    ):
        listed_right()
    assert not meanwhile
    listed_right()

    gone = "DELETE FROM accelyard_{} BETWEEN 32 AND 63"
    change(*map(gone.format, ("attributes WHERE deployable_id", "handles WHERE deployable_id")))
    change(gone.format("deployables WHERE id"))
    assert listed_right() == 1
