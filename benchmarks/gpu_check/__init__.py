"""`make gpu-check`: does raysr work on this GPU, and how fast? It imports neither Ray nor MLflow."""
