"""What anyone who may write to a cluster can put before the server. None of it may raise."""

from accelyard.kubernetes import nodes, objects, pods, values, vendors
from accelyard.kubernetes.demand import selectors
from accelyard.model.inventory.selector import Selector
from accelyard.model.kubernetes.clusters import MAX_CARDS
from accelyard.model.lending.protocol import DRIVER
from fuzzing.target import KIB, Target, require, require_storable, text

_NVIDIA = "hami.io/node-nvidia-register"
_REGISTERS = (
    _NVIDIA,
    "hami.io/node-dcu-register",
    "hami.io/node-register-Ascend910B",
    vendors.VOLCANO_REGISTER,
    vendors.METAX_REGISTER,
    vendors.ENFLAME_REGISTER,
)
_REGISTER_SEEDS = (
    "GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true,0,hami-core:GPU-b,10,15360,100,T4,0,false:",
    '[{"id":"GPU-a","count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-80GB",'
    '"index":1,"numa":1,"health":true,"mode":"mig"}]',
    "DCU-0,4,65520,DCU-K100,true:DCU-TR3A380008,4,65520,DCU-K100,true,hami:",
    '[{"uuid":"GPU-a","bdf":"0000:44:00.0","model":"C500","totalDevCount":16,'
    '"totalCompute":100,"totalVRam":65536,"numa":1,"healthy":true}]',
    '{"devices":[{"index":"0","capacity":6}],"profiles":{"1g.6gb":"0","6g.40gb":"2"}}',
)
_ALLOCATIONS = (
    "hami.io/vgpu-devices-allocated",
    "hami.io/aws-neuron-devices-allocated",
    vendors.VOLCANO_ALLOCATED,
)
_ALLOCATION_SEEDS = (
    ";GPU-a,NVIDIA,3000,30:GPU-b,NVIDIA,3000,30:;,,0,0:;",
    'GPU-a[1-2],NVIDIA,9984,0:;\n[{"containerIndex":0,"gpuUUID":"GPU-a","profile":"1g.10gb"}]',
)
_ASKS = objects.Resources(limits={"nvidia.com/gpu": "1"})
_SPEC = objects.PodSpec(
    node_name="n",
    init_containers=(objects.Container(name="init"),),
    containers=(objects.Container(name="main", resources=_ASKS), objects.Container(name="side")),
)
_CEL_SEEDS = (
    f"device.attributes['{DRIVER}'].model in ['H100', 'A100'] && device.driver == '{DRIVER}'",
    f'(device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0) && true',
)


def _hami_node(data: bytes) -> None:
    """The same text stands under each key, since each is read in a way of its own."""
    for key in _REGISTERS:
        meta = objects.Meta(name="n", annotations={key: text(data)})
        view = nodes.decode(objects.Node(metadata=meta), Selector(), ())
        ids = {card.local_id for card in view.cards}
        require(len(ids) == len(view.cards) <= MAX_CARDS, "cards are few, and each has its own id")
        require(view.cards or view.problems, "an annotation with no card is a problem")
        require_storable((view.cards, view.problems))


def _hami_pod(data: bytes) -> None:
    shares, _, instances = text(data).partition("\n")
    for key in _ALLOCATIONS:
        annotations = {key: shares, "hami.io/vgpu-mig-allocations": instances}
        meta = objects.Meta(name="p", namespace="a", uid="u", annotations=annotations)
        view = pods.decode(objects.Pod(metadata=meta, spec=_SPEC))
        require(view, "a pod that asks for a card is never overlooked")
        if view:
            require(len({share.key for share in view.shares}) == len(view.shares), "no share twice")
            require(all((share.memory_mib or 0) >= 0 for share in view.shares), "none is negative")
            require_storable((view.shares, view.problems))


def _quantity(data: bytes) -> None:
    if (amount := values.quantity(text(data), most=values.MAX_BYTES)) is not None:
        require(0 <= amount <= values.MAX_BYTES, "an amount is within its bounds")
        require(values.quantity(amount, most=values.MAX_BYTES) == amount, "it is read back")


def _cel(data: bytes) -> None:
    if request := selectors.parse(1, [text(data)]):
        require(selectors.parse(1, [f"true && {text(data)}"]) == request, "`true` adds nothing")


TARGETS = (
    Target("hami-nodes", _hami_node, lambda: _REGISTER_SEEDS, None),
    Target("hami-pods", _hami_pod, lambda: _ALLOCATION_SEEDS, None),
    Target("quantities", _quantity, lambda: ("40Gi", "1500m", "1.5e3", "+2E6", "1E"), None),
    # The API server takes no longer expression.
    Target("cel-selectors", _cel, lambda: _CEL_SEEDS, None, 10 * KIB),
)
