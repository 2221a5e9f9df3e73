"""A standalone Spark master and its workers, as plain processes on loopback, each in a folder of its own."""

import os
import sys
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.cluster.services import HOST, Process, free_ports, program


@contextmanager
def spark_cluster(folder, workers, store, options=()):
    """Yield the variables that lead a driver to it, and the workers. `store` has those that lead to the bucket."""
    home, (port, page) = Path(find_spec("pyspark").origin).parent, free_ports(2)
    (folder / "conf").mkdir(parents=True)
    defaults = {
        "spark.master": f"spark://{HOST}:{port}",
        "spark.driver.host": HOST,
        "spark.executor.memory": "512m",
        "spark.ui.enabled": "false",
        "spark.log.level": "ERROR",
        "spark.scheduler.barrier.maxConcurrentTasksCheck.interval": "1s",
        "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures": "600",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        **dict(options),
    }
    (folder / "conf" / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in defaults.items()))
    variables = store | {
        "PATH": os.pathsep.join([str(Path(program("java")).parent), os.environ["PATH"]]),
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(folder / "conf"),
        "SPARK_LOCAL_IP": HOST,
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # they start in half the time
    }

    def start(name, role, *arguments):
        (folder / name).mkdir()
        command = [home / "bin" / "spark-class", f"org.apache.spark.deploy.{role}", "--host", HOST, *arguments]
        own = {"SPARK_LOCAL_DIRS": str(folder / name), "TMPDIR": str(folder / name)}
        return started.enter_context(Process(command, folder / f"{name}.log", cwd=folder / name, env=variables | own))

    with ExitStack() as started:
        start("master", "master.Master", "--port", port, "--webui-port", page)
        sizes = ("--cores", 1, "--memory", "1g", "--webui-port", 0)
        yield (
            variables,
            [
                start(
                    f"worker{each}",
                    "worker.Worker",
                    *sizes,
                    "--work-dir",
                    folder / f"worker{each}",
                    defaults["spark.master"],
                )
                for each in range(workers)
            ],
        )
