def test_a_silent_host_is_withdrawn_until_it_returns_and_its_holders_stay(cloud):
    silent, alive = cloud.add_host("a", gpus=2), cloud.add_host("b", gpus=1)
    arq = cloud.boot(silent, 1)

    cloud.stay_up_for(590)
    alive.report()
    cloud.settle()
    assert cloud.placement.stock(silent.deployable(2)) == {"PGPU": (1, 0)}

    cloud.stay_up_for(11)
    cloud.settle()
    assert cloud.placement.stock(silent.deployable(2)) == {"PGPU": (1, 1)}
    assert cloud.placement.stock(alive.deployable()) == {"PGPU": (1, 0)}
    assert cloud.bind(cloud.request(), silent, 2).status_code == 409
    assert cloud.arq(arq["uuid"]) == arq

    silent.report()
    cloud.settle()
    assert cloud.placement.stock(silent.deployable(2)) == {"PGPU": (1, 0)}


def test_silence_adds_up_across_restarts(cloud):
    host = cloud.add_host(gpus=1)
    for expected in ("available", "stale"):
        cloud.restart()
        cloud.stay_up_for(400)
        assert cloud.device(host)["state"] == expected
