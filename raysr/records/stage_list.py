from raysr.records.folder import STAGE_LIST_FILE as STAGES_FILE  # noqa: F401
from raysr.records.folder import RunFolder
from raysr.records.stages import StageList  # noqa: F401
from raysr.records.stages import default_stage as standing_stage  # noqa: F401


def is_staged(folder):  # DELETE this module once unused
    return RunFolder(folder).has_stages
