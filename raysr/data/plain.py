"""Old names, until their last use is gone."""

from raysr.data.custom import as_given, as_source
from raysr.data.stream import BatchStream as open_stream

__all__ = ["as_given", "as_source", "open_stream"]
