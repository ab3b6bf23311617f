"""The objects with which a real cluster uses the agent's DRA driver."""

from accelyard.model.lending.protocol import DRIVER

DRA = "/apis/resource.k8s.io/v1"
DEVICE_CLASS = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "DeviceClass",
    "metadata": {"name": DRIVER},
    "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]},
}
# As docs/reference/dra-driver.md lists them.
_RIGHTS = [
    ("resource.k8s.io", ["resourceslices"], ["get", "create", "update", "delete"]),
    ("resource.k8s.io", ["resourceclaims"], ["get", "list"]),
    ("", ["nodes", "pods"], ["get"]),
    ("", ["pods/eviction"], ["create"]),
]


def agents_rights(user):
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "dra-driver"}}
    rules = [{"apiGroups": [g], "resources": names, "verbs": verbs} for g, names, verbs in _RIGHTS]
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "dra-driver"},
        "subjects": [{"kind": "User", "name": user}],
    }
    return [
        {**rbac, "kind": "ClusterRole", "rules": rules},
        {**rbac, "kind": "ClusterRoleBinding", **binding},
    ]


def start_pod(api, name, selector="true", container=None, **spec):
    """Creates a claim for one card, and a pod of the same name that uses it."""
    exactly = {"deviceClassName": DRIVER, "selectors": [{"cel": {"expression": selector}}]}
    claim = {"devices": {"requests": [{"name": "card", "exactly": exactly}]}}
    api.send("POST", claim_path(""), {"metadata": {"name": name}, "spec": claim})
    main = {"name": "main", "image": "none", "resources": {"claims": [{"name": "card"}]}}
    spec["containers"] = [main | (container or {})]
    spec["resourceClaims"] = [{"name": "card", "resourceClaimName": name}]
    api.send("POST", pod_path(""), {"metadata": {"name": name}, "spec": spec})


def delete_claim(api, name):
    """As the controller manager would, which the lab lacks."""
    api.send("PATCH", claim_path(name), {"metadata": {"finalizers": None}})
    api.send("DELETE", claim_path(name))


def claim_path(name):
    return f"{DRA}/namespaces/default/resourceclaims/{name}".rstrip("/")


def pod_path(name):
    return f"/api/v1/namespaces/default/pods/{name}".rstrip("/")


def slices(api):
    return api.get(f"{DRA}/resourceslices?fieldSelector=spec.driver={DRIVER}")["items"]
