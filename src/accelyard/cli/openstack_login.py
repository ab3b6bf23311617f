"""Sign in as the `openstack` command would: by OS_CLOUD and clouds.yaml, or by OS_* variables."""

import os
from pathlib import Path
from typing import Any

import yaml
from keystoneauth1 import exceptions, loading, session

from accelyard.cli.client import Login
from accelyard.model.errors import BadConfiguration, Unavailable, quoted

_FOLDERS = (".", "~/.config/openstack", "/etc/openstack")


def sign_in(url: str) -> Login:
    """With no URL given, the catalog's is taken."""
    variables = {k[3:].lower(): v for k, v in os.environ.items() if k.startswith("OS_") and v}
    options = _cloud(variables["cloud"]) if "cloud" in variables else variables
    insecure = (
        str(options.get("insecure")).lower() in ("true", "1") or options.get("verify") is False
    )
    verify = not insecure and (options.get("cacert") or True)
    try:
        loader: Any = loading.get_plugin_loader(options.get("auth_type", "password"))
        auth = loader.load_from_options_getter(lambda option: options.get(option.dest))
        keystone = session.Session(auth, verify=verify, timeout=30)
        url = url or str(
            keystone.get_endpoint(
                service_type="accelerator",
                interface=options.get("interface", "public"),
                region_name=options.get("region_name"),
            )
        )
    except exceptions.ClientException as error:
        raise BadConfiguration(f"Cannot sign in to OpenStack: {error}") from None

    def token() -> str:
        try:
            return str(keystone.get_token())
        except exceptions.ClientException as error:
            raise Unavailable(f"Cannot sign in to OpenStack: {error}") from None

    return Login(url, token, verify)


def _cloud(name: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for stem, variable in (
        ("clouds", "OS_CLIENT_CONFIG_FILE"),
        ("secure", "OS_CLIENT_SECURE_FILE"),
    ):
        named = filter(None, [os.environ.get(variable)])
        usual = (f"{folder}/{stem}.{kind}" for folder in _FOLDERS for kind in ("yaml", "yml"))
        paths = (Path(one).expanduser() for one in (*named, *usual))
        if path := next(filter(Path.exists, paths), None):
            try:
                cloud = yaml.safe_load(path.read_bytes())["clouds"].get(name, {})
                options |= cloud | cloud.get("auth", {})
            except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
                # The parser's own message would quote the file, passwords and all.
                raise BadConfiguration(f"{path} cannot be read as YAML with `clouds`.") from None
    if not options:
        raise BadConfiguration(f"OS_CLOUD names {quoted(name)}, which no clouds.yaml has.")
    return options
