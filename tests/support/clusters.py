"""What a server says of its clusters, in the terms that tests compare."""

from tests.support.waiting import wait_for


class View:
    def __init__(self, user, cluster="a"):
        self.user = user
        self._name = cluster

    def tick(self):
        """A server in its own process needs no push."""

    def _list(self, name):
        found = self.user.get(f"/api/v1/{name}?limit=1000")[name]
        return [one for one in found if one["cluster"] == self._name]

    def cluster(self):
        found = self.user.get("/api/v1/clusters")["clusters"]
        return next((one for one in found if one["name"] == self._name), None)

    def wait_for_state(self, state, reason=""):
        def reached():
            self.tick()
            found = self.cluster()
            return found and found["state"] == state and reason in (found["reason"] or "") and found

        return wait_for(reached, 60)

    def problems(self):
        return [one["message"] for one in self.cluster()["problems"]]

    def cards(self):
        return {(one["host"], one["local_id"]): one for one in self._list("devices")}

    def card(self, local_id):
        found = [one for one in self._list("devices") if one["local_id"] == local_id]
        assert len(found) < 2
        return found[0] if found else None

    def pools(self):
        return {(one["host"], one["resource"]): one for one in self._list("pools")}

    def shares(self):
        """Sorted: pod, container, card, memory and cores."""
        return sorted(
            (one["pod"], one["container"], card["local_id"], one["memory_mib"], one["cores"])
            for card in self._list("devices")
            for one in card["holders"]
        )

    def pods(self):
        return sorted({share[0] for share in self.shares()})


def allocated(device):
    return tuple(device["allocated"][name] for name in ("slots", "memory_mib", "cores"))
