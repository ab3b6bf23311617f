"""Build the receivers of notifications that the configuration names."""

from collections.abc import Callable

from accelyard.config.files import Config
from accelyard.config.notify import NotifySettings
from accelyard.model.notices import Audience
from accelyard.notifiers.receiver import Preview, Receiver
from accelyard.notifiers.webhook import Webhook
from accelyard.openstack.users import Users


def configured(
    config: Config,
    settings: NotifySettings,
    listed_address: Callable[[str], str | None] = lambda _: None,
) -> list[Receiver]:
    """Return the receivers, or raise BadConfiguration. None of them is contacted.

    `listed_address` gives the address that the list of users has for a name.
    """
    receivers: list[Receiver] = []
    if settings.urls or settings.holder_url:
        from accelyard.notifiers.apprise_urls import AppriseUrl, HolderMail  # This import is slow.

        receivers += (AppriseUrl(name, url) for name, url in settings.urls.items())
        if settings.holder_url:
            login = settings.keystone_login
            addresses = (settings.user_addresses, settings.project_addresses)
            ask_keystone = Users(config, login).address if login else None
            receivers.append(
                HolderMail(settings.holder_url, *addresses, listed_address, ask_keystone)
            )
    if settings.webhook_url:
        keys, ca_file = settings.webhook_keys, settings.webhook_ca_file
        receivers.append(Webhook(settings.webhook_url, keys, ca_file))
    return receivers


def previews() -> list[Receiver]:
    """Return the receivers of a demo that has none configured."""
    return [Preview("admins", Audience.ADMINS), Preview("holders", Audience.HOLDERS)]
