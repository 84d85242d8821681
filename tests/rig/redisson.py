"""Real Redisson, in a JVM that java/Peer.java runs. Maven fetches it on first use.

`python -m tests.rig.redisson` fetches and compiles everything ahead of time.
"""

import asyncio
import concurrent.futures
import fcntl
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

from .cluster import Cluster
from .deployments import Sentinel
from .host import HOST, process_group
from .servers import Running

VERSIONS = ("3.52.0", "4.9.0")  # the newest of each line
JAVA = "25"
SOURCE = Path(__file__).with_name("java")
BUILT = Path(__file__).parents[2] / "build" / "redisson"
_CLASSPATH_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath"


class MissingJava(Exception):
    """There is no JDK that is new enough, or no Maven, or Maven cannot fetch Redisson."""


class JavaError(Exception):
    """Redisson threw this, or the JVM ended."""


def classpath(version):
    """Fetch a version of Redisson and compile the program against it, unless that has been done."""
    if missing := [program for program in ("java", "javac", "mvn") if not shutil.which(program)]:
        raise MissingJava(f"not on PATH: {', '.join(missing)}")
    folder = BUILT / f"{version}-{hashlib.sha256((SOURCE / 'Peer.java').read_bytes()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    jars = folder / "classpath"
    with (BUILT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists() or not all(map(os.path.exists, jars.read_text().split(os.pathsep))):
            command = [
                "mvn",
                "-B",
                "-q",
                f"-Dredisson={version}",
                f"-Dmdep.outputFile={jars}",
                _CLASSPATH_GOAL,
            ]
            fetched = subprocess.run(command, cwd=SOURCE, capture_output=True, text=True)
            if fetched.returncode:
                raise MissingJava(f"Maven could not fetch Redisson {version}: {fetched.stdout[:500]}")
        if not (folder / "Peer.class").exists():
            command = [
                "javac",
                "--release",
                JAVA,
                "-cp",
                jars.read_text(),
                "-d",
                folder,
                SOURCE / "Peer.java",
            ]
            if (compiled := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise MissingJava(f"javac could not compile for Java {JAVA}: {compiled.stderr[:500]}")
    return f"{folder}{os.pathsep}{jars.read_text()}"


def settings(deployment, pool=2, **more):
    """Redisson's configuration for a server, a `Sentinel`, a `Cluster` or a URL."""
    if isinstance(deployment, Sentinel | Cluster):
        common = {"readMode": "MASTER", "scanInterval": 200, "retryAttempts": 20}
        common |= {"masterConnectionMinimumIdleSize": pool, "slaveConnectionMinimumIdleSize": 1}
        if isinstance(deployment, Cluster):
            return {"clusterServersConfig": common | {"nodeAddresses": [deployment.target]} | more}
        addresses = [f"redis://{HOST}:{sentinel.port}" for sentinel in deployment.sentinels]
        named = {"sentinelAddresses": addresses, "masterName": deployment.service}
        return {"sentinelServersConfig": common | named | more}
    address = deployment if isinstance(deployment, str) else f"redis://{HOST}:{deployment.port}"
    return {"singleServerConfig": {"address": address, "connectionMinimumIdleSize": pool} | more}


class Jvm(Running):
    """Runs until its block ends. Unless `optimising`, it starts sooner and does not get as fast."""

    def __init__(self, version, optimising=False):
        self.version = version
        self._flags = [] if optimising else ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"]
        self._numbers, self._replies = itertools.count(), {}

    def _open(self):
        self._errors = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = ["java", *self._flags, "-cp", classpath(self.version), "Peer"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._process = self._stack.enter_context(
            subprocess.Popen(command, **pipes, encoding="utf-8", process_group=process_group())
        )
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        self._stack.callback(reader.join)
        self._stack.callback(self.kill)

    def _read(self):
        for line in self._process.stdout:
            number, outcome, result = line.rstrip("\n").split("\t")
            reply = self._replies.pop(int(number))
            reply.set_result(json.loads(result)) if outcome == "ok" else reply.set_exception(
                JavaError(result)
            )
        self._errors.seek(0)
        for reply in list(self._replies.values()):
            reply.set_exception(JavaError(f"the JVM has ended: {self._errors.read()[-500:]}"))

    def kill(self):
        self._process.kill()
        self._process.wait()

    def order(self, thread, verb, *words):
        """Have one of the JVM's threads do something now, and give the future of the result."""
        number, reply = next(self._numbers), concurrent.futures.Future()
        reply.set_running_or_notify_cancel()
        self._replies[number] = reply
        print(number, thread, verb, *words, sep="\t", file=self._process.stdin, flush=True)
        return asyncio.wrap_future(reply)

    async def connect(self, configuration, watchdog=30):
        """A new Redisson client, with a `lockWatchdogTimeout` of `watchdog` seconds."""
        name = f"client-{next(self._numbers)}"
        whole = configuration | {"lockWatchdogTimeout": round(watchdog * 1000)}
        await self.order(name, "connect", name, json.dumps(whole))
        return JavaClient(self, name)


class JavaClient:
    """A RedissonClient in a JVM."""

    _threads = itertools.count()

    def __init__(self, jvm, name):
        self.jvm, self._name = jvm, name

    def lock(self, kind, name, thread=None):
        """A "plain", "fair", "fenced", "spin", "read" or "write" lock, for a new thread or the given one."""
        return JavaLock(self, kind, name, thread or f"thread-{next(self._threads)}")

    def order(self, thread, verb, *words):
        return self.jvm.order(thread, verb, self._name, *words)

    async def close(self):
        await self.order(self._name, "close")


class JavaLock:
    """Each method sends its order at once, and gives a future. Times are seconds."""

    def __init__(self, client, kind, name, thread):
        self.kind, self.thread = kind, thread
        self._order = lambda verb, *words: client.order(thread, verb, kind, name, *words)

    def take(self, wait=0, lease=None):
        return self._order("take", round(wait * 1000), -1 if lease is None else round(lease * 1000))

    def release(self):
        return self._order("release")

    def force(self):
        return self._order("force")

    def locked(self):
        return self._order("locked")

    def owned(self):
        return self._order("owned")

    def token(self):
        return self._order("token")

    def count(self, path, times):
        """Add 1 to the number in a file so many times or, for a reader, check that it stands still."""
        return self._order("count", path, times)


if __name__ == "__main__":
    for each in VERSIONS:
        classpath(each)
