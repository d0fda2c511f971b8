# The image of every node. From the root of the repository:
#   docker build -f cluster/Dockerfile -t registry.example.com/raysr:0.1.0 .

# Use the minor version of the Python that you submit from.
ARG PYTHON_VERSION=3.11
# No CUDA base image: PyTorch's wheels bring the libraries, and the host brings the driver.
FROM python:${PYTHON_VERSION}-slim

# g++ is for torch.compile, wget for KubeRay's probes, and the rest of that line for Ray's cluster launcher.
# Without the two verbs packages, NCCL passes over InfiniBand and RoCE, and uses TCP without a word.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client procps rsync wget \
        libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*

# The largest packages get a layer that outlives changes to raysr. The autoscaler needs boto3 on AWS.
COPY constraints.txt /opt/raysr/
RUN pip install --no-cache-dir -c /opt/raysr/constraints.txt torch torchvision boto3

COPY pyproject.toml README.md LICENSE /opt/raysr/
COPY experiments /opt/raysr/experiments
COPY raysr /opt/raysr/raysr
RUN pip install --no-cache-dir -c /opt/raysr/constraints.txt "/opt/raysr[lmdb,metrics]"

# The launcher mounts the token as a file that only the host's user 1000 may read.
RUN useradd --create-home --uid 1000 --shell /bin/bash ray \
    && install -d -o ray -g ray /cache /home/ray/.ray
USER 1000
WORKDIR /home/ray

# A job that is stopped saves first, which takes longer than the 3 seconds that Ray allows by default.
# Some Kubernetes services mount the GPU's driver at /usr/local/nvidia.
ENV RAY_AUTH_MODE=token \
    RAY_JOB_STOP_WAIT_TIME_S=300 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAYSR_CACHE=/cache \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
