"""Running an experiment on Ray, as the commands do."""

import os
from contextlib import closing

from raysr.launch.backends.cluster.session import Connection
from raysr.launch.run import RunOptions
from raysr.records.result import RunRecord
from raysr.system.importing import without_collecting


def run_on_ray(options: RunOptions) -> RunRecord:
    """Ray starts while Tune is imported and the input is checked, unless there may be nothing to do."""
    folder = options.experiment.run_folder.local  # a remote one is not asked before it has been checked
    with closing(Connection(options.address)) as connection:
        if folder is not None and not os.access(folder / "result.json", os.F_OK):
            connection.begin()
        with without_collecting():
            from raysr.launch.backends.cluster.tuner import ExperimentTuner

        return ExperimentTuner(options, connection=connection).run()
