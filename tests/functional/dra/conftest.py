from contextlib import closing

import pytest

from accelyard.agent.lending import late, lender
from tests.support.dra_cluster import DraCluster
from tests.support.lender import NODE, LendingHost


@pytest.fixture
def cluster():
    with closing(DraCluster(NODE)) as started:
        yield started


@pytest.fixture
def host(tmp_path, cluster, monkeypatch):
    for pause in ("RECALL_S", "LENT_S", "MAX_WAIT_S"):
        monkeypatch.setattr(lender, pause, 0.2)
    monkeypatch.setattr(lender, "BRIEF_S", 0)
    monkeypatch.setattr(late, "FIRST_S", 0.2)
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", token="secret")
    with closing(LendingHost(tmp_path, kubeconfig)) as made:
        yield made
