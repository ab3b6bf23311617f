"""A member of the lab's project alpha, whose things are removed afterwards."""

from oslab.layout import IMAGE_ID
from tests.support.cloud import new_uuid
from tests.support.waiting import wait_for


class Tenant:
    def __init__(self, lab, undo):
        self._lab, self._undo = lab, undo
        self.client = lab.login("alpha-member")

    def profile(self, *groups):
        wanted = [{"name": f"p-{new_uuid()}", "groups": groups}]
        made = self._lab.admin.call("accelerator", "POST", "/device_profiles", wanted)
        self._later("accelerator", f"/device_profiles/{made['uuid']}")
        return made["name"]

    def image(self, data, owner="alpha-member", **properties):
        client = self._lab.login(owner)
        facts = {"disk_format": "raw", "container_format": "bare", "visibility": "private"}
        image = client.call("image", "POST", "/v2/images", facts | properties)["id"]
        self._later("image", f"/v2/images/{image}")
        client.call("image", "PUT", f"/v2/images/{image}/file", data)
        return image

    def boot(self, group=None, networks="none", *, beside=None, avoiding=None):
        """Return the VM once it is ACTIVE or in ERROR."""
        name, admin = new_uuid(), self._lab.admin
        flavor = {"id": name, "name": name, "vcpus": 1, "ram": 128, "disk": 1}
        admin.call("compute", "POST", "/flavors", {"flavor": flavor})
        self._later("compute", f"/flavors/{name}")
        if group:
            profile = self.profile(*filter(None, (group, beside)))
            specs = {"extra_specs": {"accel:device_profile": profile}}
            admin.call("compute", "POST", f"/flavors/{name}/os-extra_specs", specs)
        wanted = {"name": name, "flavorRef": name, "imageRef": IMAGE_ID, "networks": networks}
        hints = {"os:scheduler_hints": {"group": avoiding}} if avoiding else {}
        instance = self.client.call("compute", "POST", "/servers", {"server": wanted, **hints})
        instance = instance["server"]
        self._undo.callback(self.delete, instance)
        wait_for(lambda: self._find(instance)[0]["status"] != "BUILD", seconds=120)
        return self._find(instance)[0]

    def apart(self):
        """Return a server group whose VMs are each on another host."""
        wanted = {"server_group": {"name": new_uuid(), "policy": "anti-affinity"}}
        group = self.client.call("compute", "POST", "/os-server-groups", wanted)["server_group"]
        self._later("compute", f"/os-server-groups/{group['id']}")
        return group["id"]

    def delete(self, instance):
        if self._find(instance):
            self.client.call("compute", "DELETE", f"/servers/{instance['id']}")
            wait_for(lambda: not self._find(instance))

    def arqs(self, instance):
        every = self.client.get("accelerator", "/accelerator_requests")["arqs"]
        return [arq for arq in every if arq["instance_uuid"] == instance["id"]]

    def _find(self, instance):
        path = f"/servers/detail?all_tenants=1&uuid={instance['id']}"
        return self._lab.admin.get("compute", path)["servers"]

    def _later(self, service, path):
        self._undo.callback(self._lab.admin.call, service, "DELETE", path)
