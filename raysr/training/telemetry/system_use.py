"""How busy the chief's machine and GPU are, under the keys that MLflow shows as system metrics."""

import logging

import psutil
import torch

log = logging.getLogger(__name__)


class SystemUse:
    """Reads the processor's use since the last reading, and the memory and the GPU's use at this moment."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._has_utilization = True
        psutil.cpu_percent()

    def read(self) -> dict[str, float]:
        memory = psutil.virtual_memory()
        values = {
            "system/cpu_utilization_percentage": psutil.cpu_percent(),
            "system/system_memory_usage_megabytes": (memory.total - memory.available) / 1e6,
        }
        if self._device.type != "cuda":
            return values
        free, total = torch.cuda.mem_get_info(self._device)
        values["system/gpu_0_memory_usage_megabytes"] = (total - free) / 1e6
        if self._has_utilization:
            try:
                values["system/gpu_0_utilization_percentage"] = torch.cuda.utilization(self._device)
            except Exception as error:  # a slice of a GPU has none, and that must not end training
                self._has_utilization = False
                log.warning("the GPU's utilisation is not recorded: %s", error)
        return values
