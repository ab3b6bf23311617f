"""Options that Cyborg read and Accelyard has no use for."""

from fnmatch import fnmatchcase

# For each reason, the sections and the patterns of the options' names in them.
_RETIRED = {
    # Installers set it to the number of cores, for a Cyborg that needed many more processes.
    "one process is enough for most fleets; for more, set [api] workers": {"api": "api_workers"},
    "the server has its own HTTP stack": {
        "api": "api_paste_config",
        "DEFAULT": "api_paste_config wsgi_* tcp_keepidle max_header_line client_socket_timeout "
        "*thread_pool_size graceful_shutdown_timeout backdoor_* run_external_periodic_tasks",
        "oslo_middleware": "max_request_body_size secure_proxy_ssl_header http_basic_auth_*",
        "healthcheck": "*",
        "ssl": "version ciphers",
        "cors": "allow_credentials allow_methods allow_headers expose_headers max_age",
    },
    "only log_file, log_dir, use_json and debug shape the log": {
        "DEFAULT": "log_config* log_date_format log_color log_options log_rotat* logging_* "
        "max_logfile_* use_syslog use_journal use_stderr use_eventlog syslog_log_facility "
        "watch_log_file default_log_levels publish_errors instance_*format rate_limit_* "
        "fatal_* verbose",
    },
    "the server sizes its own pool and makes its own retries": {
        "database": "mysql_* sqlite_synchronous backend slave_connection asyncio_* max_* "
        "connection_debug connection_trace connection_parameters connection_recycle_time "
        "pool_timeout retry_interval use_db_reconnect db_*retr* idle_timeout min_pool_size "
        "synchronous_reader",
    },
    "Keystone is used whenever [keystone_authtoken] has credentials": {
        "DEFAULT": "auth_strategy",
        "api": "auth_strategy",
    },
    "nothing is looked up in Cyborg's installation": {"DEFAULT": "pybasedir bindir"},
    "[conductor] bind_deadline limits a bind": {"DEFAULT": "bind_timeout"},
    "a host waits for its compute node for as long as it takes": {
        "agent": "resource_provider_startup_retries"
    },
    "a virtual function is never offered as a whole GPU": {"gpu_devices": "filter_sriov_vfs"},
    "a failed download fails its attempt, with the reason": {"glance": "num_retries"},
    "the server makes its own retries": dict.fromkeys(
        ("placement", "nova", "glance"), "connect_retr* status_code_retr* retriable_status_codes"
    ),
    "the server calls its peers as its own user": {"service_user": "send_service_user_token"},
    "locks are in the database and the state folder": {"oslo_concurrency": "*"},
    "the agent runs as root, with no helper": {"cyborg_sys_admin": "*", "privsep*": "*"},
    "no notifications, traces or reports are sent; see /metrics and `accelyard events`": {
        "oslo_messaging_notifications": "*",
        "profiler*": "*",
        "oslo_reports": "*",
    },
}


def why_retired(section: str, name: str) -> str | None:
    """Say why one of Cyborg's options is not needed. Return None for any other option."""
    for why, sections in _RETIRED.items():
        for section_pattern, name_patterns in sections.items():
            if fnmatchcase(section, section_pattern) and any(
                fnmatchcase(name, pattern) for pattern in name_patterns.split()
            ):
                return why
    return None
