"""Debian's Slurm on loopback, with one dummy GPU, unpacked into a folder and run unprivileged."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from oslab import LabError
from queuebench.programs import Launcher, daemon
from rig.timing import wait_until

# They are unpacked and not installed, so no service is started and no account is made.
PACKAGES = (
    "slurmctld",
    "slurmd",
    "slurm-client",
    "slurm-wlm-basic-plugins",
    "munge",
    "libmunge2",
    "libhwloc15",
    "liblua5.1-0",
)
# Its scheduler keeps its defaults. Without cgroups and accounting it has less to do than usual.
CONFIG = """\
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmdPort={node_port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
PluginDir={plugins}
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=16 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def running(folder: Path, port: int) -> Iterator[Launcher]:
    """Start munged, slurmctld and slurmd, on `port` and the next. Yield the way to call srun."""
    root, home = _unpack(folder), folder / "home"
    plugins = next(root.glob("usr/lib/*/slurm-wlm"))
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    home.mkdir()
    (home / "slurm.conf").write_text(
        CONFIG.format(
            port=port, node_port=port + 1, user=account.pw_name, home=home, plugins=plugins
        )
    )
    (home / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    for path in (home, *home.iterdir()):
        os.chown(path, account.pw_uid, -1)
    srun = Launcher(
        name=f"Slurm {_version(folder)}",
        argv=(root / "usr/bin/srun", "--quiet", "--gres=gpu:1"),
        env={
            "PATH": os.defpath,
            "SLURM_CONF": str(home / "slurm.conf"),
            "LD_LIBRARY_PATH": f"{plugins.parent}:{plugins}",
        },
        cwd=home,
        account=account if os.geteuid() == 0 else None,
    )
    sbin = root / "usr/sbin"
    with ExitStack() as stack:
        files = ("--key-file=munge.key", f"--socket={home}/munge.sock", "--seed-file=munge.seed")
        munged = (sbin / "munged", "--foreground", "--pid-file=munged.pid", *files)
        stack.enter_context(daemon(srun, munged, folder / "munged.log"))
        wait_until((home / "munge.sock").exists, "munged", 30)
        stack.enter_context(daemon(srun, (sbin / "slurmctld", "-D"), folder / "slurmctld.log"))
        slurmd = (sbin / "slurmd", "-D", "-N", "node", "-d", sbin / "slurmstepd")
        stack.enter_context(daemon(srun, slurmd, folder / "slurmd.log"))
        wait_until(lambda: srun.start("true", quiet=True).wait(60) == 0, "Slurm's first job", 120)
        yield srun


def _unpack(folder: Path) -> Path:
    if not shutil.which("apt-get"):
        raise LabError("the comparison with Slurm needs Debian's apt-get")
    fetch = ["apt-get", "download", *PACKAGES]
    if (done := subprocess.run(fetch, cwd=folder, capture_output=True, text=True)).returncode:
        raise LabError(f"cannot download Slurm; try apt-get update\n{done.stderr}")
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder / "root"], check=True)
    # A daemon ignores every GRES unless it is started under its usual name.
    for program in folder.glob("root/usr/sbin/*-wlm"):
        program.rename(str(program).removesuffix("-wlm"))
    return folder / "root"


def _version(folder: Path) -> str:
    return next(folder.glob("slurmctld_*.deb")).name.split("_")[1].partition("-")[0]
