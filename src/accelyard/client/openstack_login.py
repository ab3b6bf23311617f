"""Sign in as the `openstack` command would: by OS_CLOUD and clouds.yaml, or by OS_* variables."""

import logging
import os
from typing import Any, NamedTuple

import yaml
from keystoneauth1 import exceptions, loading, plugin, session

from accelyard.client.login import Login
from accelyard.model.errors import BadConfiguration, Unavailable, quoted


class _Cloud(NamedTuple):
    auth: plugin.BaseAuthPlugin | None
    verify: bool | str
    interface: Any
    region_name: str | None


def sign_in(url: str) -> Login:
    """Sign in to Keystone. If `url` is empty, the server's URL is taken from the catalog."""
    try:
        name = os.environ.get("OS_CLOUD")
        cloud = _cloud_from_files(name) if name else _cloud_from_variables()
        keystone = session.Session(cloud.auth, verify=cloud.verify, timeout=30)
        url = url or str(
            keystone.get_endpoint(
                service_type="accelerator", interface=cloud.interface, region_name=cloud.region_name
            )
        )
    except exceptions.ClientException as error:
        raise BadConfiguration(f"Cannot sign in to OpenStack: {error}") from None

    def token() -> str:
        try:
            return str(keystone.get_token())
        except exceptions.ClientException as error:
            raise Unavailable(f"Cannot sign in to OpenStack: {error}") from None

    return Login(url=url, token=token, verify=cloud.verify)


def _cloud_from_variables() -> _Cloud:
    options = {
        name.removeprefix("OS_").lower(): value
        for name, value in os.environ.items()
        if name.startswith("OS_") and value
    }
    loader: Any = loading.get_plugin_loader(options.get("auth_type", "password"))
    insecure = options.get("insecure", "").lower() in ("true", "1")
    return _Cloud(
        auth=loader.load_from_options_getter(lambda option: options.get(option.dest)),
        verify=not insecure and options.get("cacert", True),
        interface=options.get("interface", "public"),
        region_name=options.get("region_name"),
    )


def _cloud_from_files(name: str) -> _Cloud:
    """Read one cloud of clouds.yaml and secure.yaml, with openstacksdk."""
    # It takes long to import, and an openrc's variables do not need it.
    from openstack.config import OpenStackConfig
    from openstack.exceptions import ConfigException

    logging.getLogger("openstack.config").addFilter(_refuse_skipped_file)
    try:
        config = OpenStackConfig()
        if name not in config.get_cloud_names():
            raise BadConfiguration(f"OS_CLOUD names {quoted(name)}, which no clouds.yaml has.")
        region = config.get_one(name)
        verify, _ = region.get_requests_verify_args()
        return _Cloud(
            auth=region.get_auth(),
            verify=True if verify is None else verify,
            interface=region.get_interface("accelerator"),
            region_name=region.get_region_name("accelerator") or None,
        )
    except (ConfigException, yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        # The library's own message could quote the file, passwords and all.
        raise BadConfiguration(
            f"Cannot read the cloud {quoted(name)} from clouds.yaml and secure.yaml. "
            "Check their layout and the names under `auth`."
        ) from None


def _refuse_skipped_file(record: logging.LogRecord) -> bool:
    """Raise an error where openstacksdk would log that it skips a file that it cannot parse.

    It would quote the file in the log, and then sign in with another file's cloud of that name.
    """
    match record.args:
        case (path, ValueError() | yaml.YAMLError()):
            raise BadConfiguration(f"{path} is not valid YAML, or is not saved as UTF-8.") from None
    return True
