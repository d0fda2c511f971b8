"""Recording runs in MLflow. The only package that imports MLflow, and it does so as late as it can."""
