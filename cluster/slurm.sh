#!/usr/bin/env bash
# A sweep on a Ray cluster that lives as long as the Slurm job. With raysr's environment active:
#   sbatch cluster/slurm.sh experiments/gan.yml [KEY=VALUE]...
# Before the time limit it saves and requeues itself, until the sweep is finished. See README.md.
#SBATCH --job-name=raysr
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@360
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [ $# -eq 0 ] || [ -z "${SLURM_JOB_ID:-}" ]; then
    echo "usage: sbatch cluster/slurm.sh FILE [KEY=VALUE]..." >&2
    exit 2
fi

# Other users can reach these nodes' ports. The token is this job's alone.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Both on each node's own disk. Ray's must be short, since it holds sockets.
export RAY_TMPDIR="/tmp/ray-$SLURM_JOB_ID" RAYSR_CACHE="${RAYSR_CACHE:-/tmp/raysr-$UID}"

head_ip=$(python -c 'import ray; print(ray.util.get_node_ip_address())')
port=$((20000 + SLURM_JOB_ID % 10000)) # above the ports of Ray's workers
export RAY_ADDRESS="$head_ip:$port"

stop_ray() {
    jobs -pr | xargs -r kill 2>/dev/null || true
    wait
}
trap stop_ray EXIT

# The first node's GPUs are allocated too, so it trains, with two cores kept back for the driver.
# Without --block, Ray would outlive the job where Slurm has no cgroups, and hold the requeued job's port.
started="$RAY_TMPDIR/ray/ray_current_cluster"
rm -f "$started"
ray start --head --node-ip-address="$head_ip" --port="$port" --include-dashboard=false \
    --num-cpus=$((SLURM_CPUS_ON_NODE - 2)) --block &
head=$!
until [ -e "$started" ]; do
    kill -0 "$head" 2>/dev/null || { echo "Ray's head did not start; its error is above" >&2; exit 1; }
    sleep 0.2
done

others=$((SLURM_JOB_NUM_NODES - 1))
if [ "$others" -gt 0 ]; then
    srun --nodes="$others" --ntasks="$others" --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" \
        --cpu-bind=none --export=ALL ray start --address="$RAY_ADDRESS" --block &
fi

# A node that cannot join would be paid for and stand idle.
python - "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time
import ray

ray.init(address="auto", logging_level="ERROR")
wanted, deadline = int(sys.argv[1]), time.monotonic() + 300
while (joined := sum(node["Alive"] for node in ray.nodes())) < wanted:
    if time.monotonic() > deadline:
        sys.exit(f"only {joined} of {wanted} nodes joined Ray in 5 minutes; their errors are above")
    time.sleep(2)
PYTHON

raysr tune "$@" --address auto &
driver=$!

# Only the driver is signalled, since the workers have to outlive it to save.
requeue=false
trap 'requeue=true; kill -TERM "$driver" || true' USR1
trap 'requeue=false; kill -TERM "$driver" || true' TERM

# A trap ends `wait` early, and the last `wait` gives the driver's own status.
while kill -0 "$driver" 2>/dev/null; do
    wait "$driver" || true
done
status=0
wait "$driver" || status=$?

# 143 is raysr's "interrupted by SIGTERM". A sweep that finished or failed meanwhile is not run again.
if $requeue && [ "$status" -eq 143 ]; then
    stop_ray
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
