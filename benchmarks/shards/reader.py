"""Draws one rank's share of an epoch, and prints the samples for each second of CPU time.

Arguments: the shards, the rank and the number of ranks.
"""

import sys
import time

from raysr.data.pairs.config import TrainPairsConfig
from raysr.data.pairs.datasets import TrainPairs
from raysr.data.stream import BatchStream

BATCH = 16

if __name__ == "__main__":
    location, (rank, ranks) = sys.argv[1], map(int, sys.argv[2:])
    source = TrainPairs(TrainPairsConfig(hr=location, patch=128), scale=4, batch_size=BATCH)
    began, stream = time.process_time(), BatchStream(source, batch_size=BATCH, rank=rank, world_size=ranks)
    while stream.position < len(source):
        next(stream)
    print(stream.position / ranks / (time.process_time() - began))
