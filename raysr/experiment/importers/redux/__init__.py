"""What is particular to the option files of traiNNer-redux."""
