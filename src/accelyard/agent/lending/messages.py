"""The kubelet's gRPC services and messages, declared from their field numbers."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

REGISTRATION = "pluginregistration.Registration"
DRA_PLUGIN = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
HEALTH = "v1alpha1.DRAResourceHealth"
HEALTHY, UNHEALTHY = 1, 2

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {"string": _Field.TYPE_STRING, "bool": _Field.TYPE_BOOL, "int": _Field.TYPE_INT64}
# Each message's fields, numbered from 1. `[]` marks a list. On the wire an enum is an int, and a
# map is a list of keys with their values.
_MESSAGES = {
    "Empty": {},
    "PluginInfo": {
        "type": "string",
        "name": "string",
        "endpoint": "string",
        "supported_versions": "string[]",
    },
    "RegistrationStatus": {"plugin_registered": "bool", "error": "string"},
    "Claim": {"namespace": "string", "uid": "string", "name": "string"},
    "Claims": {"claims": "Claim[]"},
    "Device": {
        "request_names": "string[]",
        "pool_name": "string",
        "device_name": "string",
        "cdi_device_ids": "string[]",
    },
    "Prepared": {"devices": "Device[]", "error": "string"},
    "PreparedClaim": {"uid": "string", "result": "Prepared"},
    "PreparedClaims": {"claims": "PreparedClaim[]"},
    "Unprepared": {"error": "string"},
    "UnpreparedClaim": {"uid": "string", "result": "Unprepared"},
    "UnpreparedClaims": {"claims": "UnpreparedClaim[]"},
    "DeviceName": {"pool_name": "string", "device_name": "string"},
    "DeviceHealth": {"device": "DeviceName", "health": "int", "last_updated_time": "int"},
    "Health": {"devices": "DeviceHealth[]"},
}


def _declare() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="kubelet.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, written) in enumerate(fields.items(), 1):
            kind = written.removesuffix("[]")
            message.field.add(
                name=field_name,
                number=number,
                label=_Field.LABEL_OPTIONAL if kind == written else _Field.LABEL_REPEATED,
                type=_SCALARS.get(kind, _Field.TYPE_MESSAGE),
                type_name=None if kind in _SCALARS else f".{kind}",
            )
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


# The class of each message, by its name.
TYPES = _declare()
