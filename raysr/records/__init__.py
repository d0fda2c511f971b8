"""What a run stores: its folder, its record, its history and its formats. Nothing here imports torch."""
