"""The options that only the server reads."""

from oslo_config import cfg

from accelyard.config.options.section import MAX_NUMBER, SECONDS_PER_DAY, Library, Section
from accelyard.config.options.shared import KEYSTONE_EXAMPLE, LOGIN_EXAMPLES

DEFAULT_PORT = 6666
MAX_CONNECTIONS = 25_000
HEADER_TIMEOUT_S = 10

SECTIONS = [
    Section(
        name="api",
        help="Where the server listens, and how it treats connections.",
        pages={
            "The rate for each caller": "reference/api.md#the-rate-for-each-caller",
            "Set up TLS": "how-to/access.md#set-up-tls",
            "Run behind a proxy": "how-to/access.md#run-behind-a-proxy",
        },
        options=[
            cfg.StrOpt(
                "host_ip",
                default="127.0.0.1",
                help="The address to listen on. `::` means every address, both IPv4 and IPv6. On "
                "any address but loopback, the server uses TLS.",
            ),
            cfg.PortOpt(
                "port", default=DEFAULT_PORT, help="The port to listen on. `--port` overrides it."
            ),
            cfg.BoolOpt(
                "enable_ssl_api",
                default=False,
                help="If true, the server always uses TLS, with the files under `[ssl]`. It does "
                "so even on loopback, and even if Keystone's catalog lists an `http://` URL.",
            ),
            cfg.BoolOpt(
                "behind_tls_proxy",
                default=False,
                help="Set this to true if a proxy in front of the server handles TLS. The server "
                "then speaks plain HTTP on any address.",
            ),
            cfg.ListOpt(
                "trusted_proxies",
                sample_default="10.0.0.5, 10.0.1.0/24",
                help="The addresses or networks of the proxies whose `X-Forwarded-*` and "
                "`Forwarded` headers are believed. If it is not set, only loopback is trusted.",
            ),
            cfg.IntOpt(
                "workers",
                default=1,
                min=1,
                max=64,
                help="How many processes answer calls on the port. One uses about one core at "
                "most. Each has its own memory, and its own connections to the database. "
                "`--workers` overrides it.",
            ),
            cfg.IntOpt(
                "calls_per_second",
                default=200,
                min=0,
                max=10**6,
                help="How often each user and each agent may call, where a costly call counts once "
                "for each millisecond of CPU time. Admins have ten times as much, and Nova has no "
                "limit. With 0, nobody has one.",
            ),
            cfg.IntOpt(
                "max_connections",
                default=MAX_CONNECTIONS,
                min=1,
                max=10**6,
                help="How many connections may be open at once. Each agent keeps two open. The "
                "workers have equal shares, which are lowered if they do not fit a process's "
                "limit on open files.",
            ),
            cfg.IntOpt(
                "header_timeout",
                default=HEADER_TIMEOUT_S,
                min=1,
                max=3600,
                help="How many seconds a client may take to send the headers of a request.",
            ),
            cfg.StrOpt(
                "public_endpoint",
                sample_default="https://accelyard.example.org:6666",
                help="The start of the links that the API returns. If it is not set, the scheme "
                "and the host name are taken from each request.",
            ),
        ],
    ),
    Section(
        name="dashboard",
        options=[
            cfg.PortOpt(
                "port",
                sample_default="6680",
                help="A second port, which serves only the dashboard. Browsers refuse ports 6665 "
                "to 6669, so if the API is on one of those and this is not set, 6680 is used. The "
                "dashboard is always at `/ui/` on the API's port as well.",
            ),
        ],
    ),
    Section(
        name="metrics",
        pages={"Monitor the fleet": "how-to/monitor.md"},
        options=[
            cfg.IntOpt(
                "max_cards",
                default=1000,
                min=0,
                max=100_000,
                help="How many cards may have series of their own in `/metrics`. In a larger "
                "fleet, only the cards that are failing or warned of have them, the gravest first.",
            ),
        ],
    ),
    Section(
        name="ssl",
        help="The server's TLS certificate.",
        pages={"Set up TLS": "how-to/access.md#set-up-tls"},
        options=[
            cfg.ListOpt(
                "names",
                sample_default="accelyard.example.org, 192.0.2.7",
                help="More host names and addresses to put in the certificate that the server "
                "makes for itself. Browsers, Nova and curl check them, and agents do not.",
            ),
            cfg.StrOpt(
                "cert_file",
                sample_default="/etc/accelyard/tls.crt",
                help="The file with the server's certificate and its chain. If it is not set, the "
                "server makes a certificate for itself.",
            ),
            cfg.StrOpt(
                "key_file",
                sample_default="/etc/accelyard/tls.key",
                help="The file with the certificate's private key. If it is not set, the key must "
                "be in `cert_file`.",
            ),
            cfg.StrOpt(
                "ca_file",
                sample_default="/etc/accelyard/clients.crt",
                help="If this is set, every client must present a certificate that the authority "
                "in this file has signed. Agents cannot present one.",
            ),
        ],
    ),
    Section(
        name="oslo_middleware",
        options=[
            cfg.BoolOpt(
                "enable_proxy_headers_parsing",
                sample_default="true",
                help="Decides whose proxy headers are believed when `[api] trusted_proxies` is not "
                "set. True means every client's, and false means nobody's. If neither option is "
                "set, only loopback is trusted.",
            ),
        ],
    ),
    Section(
        name="cors",
        options=[
            cfg.ListOpt(
                "allowed_origin",
                sample_default="https://portal.example.org",
                help="The origins of the web pages that may call the API from a browser.",
            ),
        ],
    ),
    Section(
        name="database",
        options=[
            cfg.StrOpt(
                "connection",
                sample_default="postgresql://accelyard:PASSWORD@db.example.org/accelyard",
                deprecated_opts=[
                    cfg.DeprecatedOpt("sql_connection", group="DEFAULT"),
                    cfg.DeprecatedOpt("sql_connection", group="database"),
                ],
                help="The URL of the database: `sqlite:////path`, `postgresql://...` or "
                "`mysql://...`. If it is not set, SQLite is used, in the state folder. The server "
                "creates or upgrades the schema when it starts. The older name `sql_connection` "
                "also works, here or under `[DEFAULT]`.",
            ),
        ],
    ),
    Section(
        name="keystone_authtoken",
        help="How the server checks Keystone tokens, given with keystonemiddleware's options. If "
        "this section has no credentials, the server uses local tokens of its own.",
        pages={"Use Keystone": "how-to/access.md#use-keystone"},
        library=Library.KEYSTONEMIDDLEWARE,
        library_examples=[
            cfg.StrOpt(
                "www_authenticate_uri",
                sample_default=KEYSTONE_EXAMPLE,
                help="Keystone's URL, as users reach it.",
            ),
            *LOGIN_EXAMPLES,
        ],
    ),
    Section(
        name="oslo_policy",
        help="The rules for who may do what. oslo.policy's other options are accepted here too.",
        pages={"Policy": "reference/policy.md"},
        library=Library.OSLO_POLICY,
        options=[
            cfg.StrOpt(
                "policy_file",
                sample_default="policy.yaml",
                help="A file of rules that override the default ones. A relative path is looked "
                "for beside the configuration files. If it is not set, `policy.yaml` is read if "
                "it is there.",
            ),
            cfg.MultiStrOpt(
                "policy_dirs",
                sample_default=["policy.d"],
                help="A folder of more policy files. Repeat the option for each folder. If it is "
                "not set, `policy.d` is read if it is there.",
            ),
            cfg.BoolOpt(
                "enforce_new_defaults",
                default=True,
                help="If false, a user with any role in any project passes the rules for readers, "
                "members and managers, as in Cyborg.",
            ),
        ],
    ),
    Section(
        name="placement",
        help="How the server reaches Placement, given with keystoneauth's options: `auth_type` or "
        "`auth_section`, `region_name`, `valid_interfaces`, `endpoint_override`, `cafile` and "
        "`timeout`, which defaults to 15 seconds. If this section has no credentials, the server "
        "does not connect to Placement.",
        library=Library.KEYSTONEAUTH,
        library_examples=LOGIN_EXAMPLES,
    ),
    Section(
        name="nova",
        help="How the server reaches Nova, with the same options as `[placement]`. If this section "
        "has no credentials, the server does not connect to Nova.",
        library=Library.KEYSTONEAUTH,
        library_examples=LOGIN_EXAMPLES,
    ),
    Section(
        name="glance",
        help="How the server reaches Glance, with the same options as `[placement]`. If this "
        "section has no credentials, the server signs in as the service user.",
        library=Library.KEYSTONEAUTH,
        library_examples=LOGIN_EXAMPLES,
    ),
    Section(
        name="images",
        pages={"Give an image": "how-to/program-fpgas.md#give-an-image"},
        options=[
            cfg.ListOpt(
                "allowed_url_prefixes",
                sample_default="https://images.example.org/fpga/",
                help="An FPGA image may be fetched from a URL only if the URL is under one of "
                "these.",
            ),
        ],
    ),
    Section(
        name="conductor",
        help="The server's time limits and background jobs.",
        pages={
            "The doctor's findings": "how-to/troubleshooting.md#the-doctors-findings",
            "The import from Cyborg": "reference/cyborg.md#the-import",
        },
        options=[
            cfg.IntOpt(
                "host_grace_period",
                default=600,
                min=1,
                max=MAX_NUMBER,
                help="How many seconds a host's agent may be silent before the host's free cards "
                "are no longer offered. Only time during which a server was running counts.",
            ),
            cfg.IntOpt(
                "missing_device_retention",
                default=3600,
                min=0,
                max=MAX_NUMBER,
                help="How many seconds a card that has gone missing is remembered. After that, if "
                "nobody holds it, the card and its resource provider in Placement are deleted.",
            ),
            cfg.IntOpt(
                "placement_audit_interval",
                default=60,
                min=1,
                max=MAX_NUMBER,
                help="How often the server compares the whole fleet with Placement, in seconds.",
            ),
            cfg.IntOpt(
                "bind_deadline",
                default=280,
                min=1,
                max=SECONDS_PER_DAY,
                help="How many seconds a VM's request for a card may wait for the card to be "
                "programmed or cleaned. Keep it under Nova's `arq_binding_timeout`, which is 300 "
                "by default: if Nova gives up first, it cannot say why.",
            ),
            cfg.IntOpt(
                "doctor_interval",
                default=600,
                min=1,
                max=MAX_NUMBER,
                help="How often the server runs the checks of `accelyard doctor`, in seconds.",
            ),
            cfg.IntOpt(
                "doctor_patience",
                default=900,
                min=0,
                max=10**7,
                help="How many seconds an accelerator request, or work on a device, may wait "
                "before the doctor reports it as stuck.",
            ),
            cfg.IntOpt(
                "reservation_lapse_hours",
                default=24,
                min=0,
                max=8784,
                help="A reservation lapses once it has gone unused for this many hours, or for "
                "half its length if that is less. With 0, none lapses.",
            ),
            cfg.IntOpt(
                "history_retention_days",
                default=0,
                min=0,
                max=36500,
                help="How many days events, ended holds and ended claims are kept. 0 keeps them "
                "for ever.",
            ),
            cfg.StrOpt(
                "cyborg_connection",
                sample_default="mysql+pymysql://cyborg:PASSWORD@db.example.org/cyborg",
                help="The URL of the Cyborg database that `import-cyborg --from` read, if that is "
                "not the database that Accelyard uses. The server reads it to check that Cyborg "
                "has not run again since the import. The variable `CYBORG_DATABASE_URL` can give "
                "it instead. If neither is set, a separate Cyborg database is not checked.",
            ),
            cfg.BoolOpt(
                "check_cyborg",
                default=True,
                help="Set this to false once Cyborg's database has been deleted, so that the "
                "server no longer checks it.",
            ),
            cfg.BoolOpt(
                "stock_agents",
                default=True,
                help="If false, the server does not connect to the message broker or serve Cyborg "
                "agents, even though `[DEFAULT] transport_url` is set.",
            ),
        ],
    ),
    Section(
        name="DEFAULT",
        pages={"Cyborg agents": "reference/cyborg.md#cyborg-agents"},
        options=[
            cfg.StrOpt(
                "transport_url",
                sample_default="rabbit://cyborg:PASSWORD@broker.example.org:5672/",
                help="The URL of the message broker that Cyborg agents use. Set it only while some "
                "hosts still run `cyborg-agent`. Accelyard must be installed with its `rpc` extra.",
            ),
            cfg.StrOpt(
                "control_exchange",
                default="cyborg",
                help="The exchange that Cyborg agents use on the message broker.",
            ),
            cfg.IntOpt(
                "rpc_response_timeout",
                default=60,
                min=1,
                max=SECONDS_PER_DAY,
                help="How many seconds the server waits for a Cyborg agent to answer.",
            ),
        ],
    ),
    Section(
        name="oslo_messaging_<driver>",
        help="oslo.messaging's options for the message broker, such as those for TLS and queues "
        "under `[oslo_messaging_rabbit]`.",
        library=Library.OSLO_MESSAGING,
        library_examples=[
            cfg.BoolOpt("ssl", sample_default="true", help="If true, the connection uses TLS."),
        ],
    ),
]
