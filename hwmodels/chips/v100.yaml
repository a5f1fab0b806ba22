# Rates are for one SM at 1530 MHz. docs/hardware.md lists the sources, most of which are third-party copies.
version: 1
name: NVIDIA V100 SXM2 16 GB
extends: a100
remove: [tensor_int8]
threads:
  arch: sm_70
  scratch_per_block: 96 KiB
  scratch_reserved: 0 B
  source: "limits: NVIDIA's Hopper blog (copy); scratch: estimate"
changes:
  dram:
    capacity: 16 GiB
    bandwidth: 900 GB/s
    source: "bandwidth: NVIDIA's comparison table (copy); the rest: estimate"
  l2:
    capacity: 6 MiB
    bandwidth: 2984 GB/s        # the full die's 3133 GB/s, for 80 of its 84 SMs
    port_bandwidth: 97.92 GB/s  # 64 B per clock
    source: "capacity: NVIDIA's comparison table (copy); bandwidth: scaled from Ultrasonics Sonochemistry 106546; the rest: estimate"
  shared:
    count: 80
    capacity: 96 KiB
    bandwidth: 195.84 GB/s      # 128 B per clock
    latency: 16 ns
    source: "count, capacity: NVIDIA's Hopper blog (copy); bandwidth: Ultrasonics Sonochemistry 106546; the rest: estimate"
  registers:
    bandwidth: 2350 GB/s
    source: "capacity: NVIDIA's Hopper blog (copy); the rest: estimate"
  simt:
    rate: 3.06 G/s              # 64 lanes
    latency: 2.61 ns
    source: "rate: NVIDIA's comparison table (copy); latency: estimate"
  fp64: {rate: 1.53 G/s, latency: 5.23 ns}
  tensor:
    shape: [16, 16, 4]          # a warp does four products of 8 x 8 x 4 at once
    dtypes: [float16]
    rate: 765 M/s
    latency: 12 ns
    source: "8 x 8 x 4: TVM's PTX table; rate: NVIDIA's comparison table (copy); the rest: estimate"
