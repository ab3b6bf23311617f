"""A restore leaves the list of users as it is today."""

from contextlib import closing

from tests.functional.store.test_restore_safety import Deployment


def test_a_restore_gives_nobody_back_a_role_that_they_have_lost(tmp_path):
    deployment = Deployment(tmp_path)
    with closing(deployment.cloud):
        admin, user = deployment.cloud.admin, {"name": "staff01", "project_id": "ops"}
        admin.call("POST", "/api/v1/users", user | {"role": "admin"})
        deployment.back_up()
        admin.call("PATCH", "/api/v1/users/staff01", {"role": "member"})

        deployment.restore()

        assert admin.get("/api/v1/users/staff01")["role"] == "member"
