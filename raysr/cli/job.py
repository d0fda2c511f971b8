"""The command that `raysr submit` runs on the cluster's head."""

import sys
from typing import TYPE_CHECKING

from raysr.cli import explaining_errors
from raysr.cli.train import run_to_exit
from raysr.errors import InputError, RunError
from raysr.launch.backends.cluster.jobs import environment

if TYPE_CHECKING:
    from raysr.experiment.load import Experiment
    from raysr.launch.backends.cluster.jobs.spec import JobSpec


def _experiment(spec: "JobSpec") -> "Experiment":
    from raysr.config.variables import expanded
    from raysr.experiment.load import Experiment

    experiment = Experiment(spec.document, spec.folder, source=spec.source)
    experiment.check_variables("output")
    written = str(expanded({"output": spec.document.values["output"]}, for_user_code=False)["output"])
    if experiment.run_folder.local and not written.startswith(("/", "~")) and not spec.folder.is_dir():
        message = (
            f"'{written}' is relative to {spec.folder}, which the cluster does not have, and a job's own "
            "folder is temporary. Use output=s3://bucket/runs, or a path on a disk that all nodes share."
        )
        raise experiment.locate(InputError(message, "output"))
    return experiment


def main() -> None:
    environment.enter()
    with explaining_errors():
        try:
            from raysr.launch.backends.cluster.jobs.spec import SPEC_FILE, JobSpec

            spec = JobSpec.decode((environment.package_root() / SPEC_FILE).read_bytes())
            run_to_exit(lambda: (_experiment(spec), spec.options))
        except ModuleNotFoundError as error:
            raise RunError(
                f"the cluster's Python, {sys.executable}, lacks {error.name}. Install raysr's dependencies "
                "on every node, or name what is missing with --pip."
            ) from None


if __name__ == "__main__":
    main()
