# A gang that learns where its members are, and a job that shares the GPUs with it. No task touches a
# GPU, so the two that --device claims need not exist.
#
#   go run ./cmd/troupe run --local --device gpu=2 --label disk=ssd examples/placement.yaml
troupe: 1
jobs:
  train:
    completions: 2
    concurrency: 2
    gang: true
    resources: {devices: {gpu: 1}}
    ports:
      peers:
    placement:
      constraints: labels.disk == ssd
    command: >
      echo "rank $TROUPE_SLOT of $TROUPE_GANG_SIZE has GPU $CUDA_VISIBLE_DEVICES,
      and meets the others at ${TROUPE_GANG_HOSTS%%,*}:$TROUPE_GANG_PORT_PEERS"

  score:
    after: [train]
    each: [cats, dogs, owls, bees]
    concurrency: 4
    resources: {devices: {gpu: 0.25}}
    command: echo "scoring $TROUPE_ITEM on a quarter of GPU $CUDA_VISIBLE_DEVICES"
