# Rates are for one SM at 1695 MHz. docs/hardware.md lists the sources, most of which are third-party copies.
version: 1
name: NVIDIA GeForce RTX 3090
extends: a100
threads:
  arch: sm_86
  per_core: 1536
  blocks_per_core: 16
  scratch_per_block: 99 KiB
  source: NVIDIA's Ampere tuning guide (copy)
changes:
  dram:
    capacity: 24 GiB
    bandwidth: 936 GB/s
    source: "capacity, bandwidth: Nerdvana's RTX 3090 table (third party); the rest: estimate"
  l2:
    capacity: 6 MiB
    bandwidth: 2600 GB/s         # 128 B per clock for each of 12 memory controllers
    port_bandwidth: 108.48 GB/s  # 64 B per clock
    source: "capacity: Nerdvana's RTX 3090 table (third party); the rest: estimate"
  shared:
    count: 82
    capacity: 100 KiB
    bandwidth: 216.96 GB/s       # 128 B per clock
    latency: 15 ns
    source: "count: Nerdvana's RTX 3090 table (third party); capacity: NVIDIA's Ampere tuning guide (copy); the rest: estimate"
  registers:
    bandwidth: 2604 GB/s
    source: "capacity: NVIDIA's Ampere tuning guide (copy); the rest: estimate"
  simt:
    rate: 6.78 G/s               # 128 lanes
    latency: 2.36 ns
    source: "rate: Nerdvana's RTX 3090 table (third party); latency: estimate"
  fp64: {rate: 105.9 M/s, latency: 28 ns}  # 2 lanes
  tensor:
    rate: 211.9 M/s              # with sums in float32, which is half the advertised rate
    latency: 19 ns
    source: "shape: TVM's PTX table; rate: NVIDIA's GA102 white paper (quoted); latency: estimate"
  tensor_int8:
    rate: 423.8 M/s
    latency: 14 ns
    source: "rate: NVIDIA's GA102 white paper (quoted); the rest: estimate"
