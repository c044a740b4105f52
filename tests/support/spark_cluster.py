"""A standalone Spark cluster on loopback: a master, two workers and a Connect server.

The application's web UI is off. The master's and the workers' have no switch, and are on loopback.
"""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

HOST = "127.0.0.1"
_LIGHT = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true"


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def _stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # a worker's executors are in its group
    process.wait()


def _await(process, port, log):
    while process.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.5)
    raise RuntimeError(log.read_text()[-3000:])


@contextmanager
def cluster(home, folder):
    """Yields the Connect server's URL. Logs are left in `folder`."""
    master_port, connect_port = free_port(), free_port()
    master = f"spark://{HOST}:{master_port}"
    env = {
        **os.environ,
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": HOST,
        "SPARK_LOCAL_HOSTNAME": HOST,
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_DAEMON_MEMORY": "768m",  # the Connect server is one too
        "SPARK_DAEMON_JAVA_OPTS": "-Dspark.ui.enabled=false -Dspark.master.rest.enabled=false",
        "JAVA_TOOL_OPTIONS": _LIGHT,
    }
    settings = {
        "spark.connect.grpc.binding.address": HOST,
        "spark.connect.grpc.binding.port": connect_port,
        "spark.driver.host": HOST,
        "spark.driver.bindAddress": HOST,
        "spark.executor.memory": "512m",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": 2,
    }
    with ExitStack() as stack:

        def start(name, program, *args, port=None):
            log = folder / f"{name}.log"
            process = subprocess.Popen(
                [f"{home}/bin/{program}", *map(str, args)],
                env=env,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(_stop, process)
            if port:
                _await(process, port, log)

        def daemon(name, kind, *args, port=None):
            main = f"org.apache.spark.deploy.{kind.lower()}.{kind}"
            start(name, "spark-class", main, "--host", HOST, "--webui-port", 0, *args, port=port)

        daemon("master", "Master", "--port", master_port, port=master_port)
        for name in ("worker-1", "worker-2"):
            daemon(name, "Worker", "-c", 1, "-m", "512m", "-d", folder / name, master)
        start(
            "connect",
            "spark-submit",
            *("--master", master),
            *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
            *(part for key, value in settings.items() for part in ("--conf", f"{key}={value}")),
            "spark-internal",
            port=connect_port,
        )
        yield f"sc://{HOST}:{connect_port}"
