"""Two replicas behind HAProxy, two agents, and VMs that come and go."""

import shutil
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager

from accelyard.simulation.machine import T4, Machine
from oslab.layout import HOSTS
from tests.integration.upgrade.clouds import CARDS, PATIENCE_S
from tests.support.hardware import address
from tests.support.waiting import free_port, wait_for

BALANCER = """
global
  stats socket ipv4@127.0.0.1:{admin} level admin
defaults
  mode http
  option http-server-close
  timeout connect 30s
  timeout client 120s
  timeout server 120s
listen all
  bind 127.0.0.1:{port}
  balance roundrobin
  server replica0 127.0.0.1:{replicas[0]} disabled
  server replica1 127.0.0.1:{replicas[1]} disabled
"""
AGENT = """
[DEFAULT]
host = {host}
periodic_interval = 5
[agent]
enabled_drivers = nvidia_gpu_driver
"""


class Deployment:
    def __init__(self, cloud, database_url, folder, commands):
        self._cloud, self._folder, self._commands = cloud, folder, commands
        self._ports, self._admin_port = [free_port(), free_port()], free_port()
        self._replicas, self._agents = {}, {}
        (file := folder / "database.conf").write_text(f"[database]\nconnection = {database_url}\n")
        self.config = (*cloud.server_options, "--config-file", file)
        text = BALANCER.format(admin=self._admin_port, port=cloud.port, replicas=self._ports)
        (file := folder / "haproxy.cfg").write_text(text)
        haproxy = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
        assert haproxy, "haproxy is missing: install Debian's"
        commands.start("-db", "-f", file, program=haproxy)
        for host in HOSTS:
            machine = Machine(folder / host / "root")
            for bus in CARDS:
                machine.plug(address(bus), T4, driver="vfio-pci")
            (folder / host / "agent.conf").write_text(AGENT.format(host=host))

    def serve_command(self, number):
        state = self._folder / f"replica{number}"
        return ("serve", *self.config, "--port", self._ports[number], "--state-dir", state)

    def stop_replica(self, number):
        """As the manual says: out of the balancer, a moment for calls on their way, and SIGTERM."""
        if replica := self._replicas.pop(number, None):
            self._tell_balancer(number, "maint")
            time.sleep(2)
            assert replica.stop() == 0, replica.output

    def replace_replica(self, number, release):
        self.stop_replica(number)
        started = self._commands.start(*self.serve_command(number), program=release.program)
        self._replicas[number] = started
        assert started.url
        self._tell_balancer(number, "ready")

    def replace_agent(self, host, release):
        if agent := self._agents.get(host):
            agent.stop()
        own = self._folder / host
        self._agents[host] = self._commands.start(
            *("agent", *self._cloud.agent_options(host), "--config-file", own / "agent.conf"),
            *("--root", own / "root", "--state-dir", own / "state"),
            program=release.program,
        )
        self._agents[host].wait_for_line(r"Reported\.")

    def _tell_balancer(self, number, state):
        with socket.create_connection(("127.0.0.1", self._admin_port)) as sock:
            sock.sendall(f"set server all/replica{number} state {state}\n".encode())
            assert sock.recv(100).strip() == b""


class Traffic:
    """Boots and deletes VMs on each host without a pause, and notes every state that a card has."""

    def __init__(self, cloud):
        self._cloud = cloud
        self.boots, self.failures, self.states = Counter(), [], set()

    @contextmanager
    def running(self):
        stop = threading.Event()

        def repeat(action, *args):
            while not stop.wait(0.1):
                try:
                    action(*args)
                except Exception as error:
                    self.failures.append(repr(error))
                    return

        tasks = [(self._look,), *((self._boot, host) for host in HOSTS)]
        threads = [threading.Thread(target=repeat, args=task) for task in tasks]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        assert self.failures == []

    def goes_on(self, after):
        """Wait until each host has booted and deleted a VM that was asked for after this call."""
        before = self.boots.copy()
        wait_for(
            lambda: self.failures or all(self.boots[host] > before[host] + 1 for host in HOSTS),
            PATIENCE_S,
        )
        assert self.failures == [], after
        print(f"{self.boots.total():5} boots: {after}")

    def _boot(self, host):
        with self._cloud.vm(host):
            pass
        self.boots[host] += 1

    def _look(self):
        devices = self._cloud.call("GET", "/api/v1/devices")["devices"]
        self.states |= {device["state"] for device in devices}
        time.sleep(0.4)
