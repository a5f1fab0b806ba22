# Rates are for one SM at 1980 MHz, and 1830 MHz for the tensor cores.
# docs/hardware.md lists the sources, most of which are third-party copies.
version: 1
name: NVIDIA H100 SXM5 80 GB
extends: a100
threads:
  arch: sm_90
  scratch_per_block: 227 KiB
  source: "limits: NVIDIA's Hopper blog (copy); scratch: NVIDIA's Hopper tuning guide (copy)"
changes:
  dram:
    capacity: 80 GiB
    bandwidth: 3350 GB/s
    source: "bandwidth: Lockwood's H100 page (third party); the rest: estimate"
  l2:
    capacity: 50 MiB
    bandwidth: 8237 GB/s         # the full die's 8986 GB/s, for 132 of its 144 SMs
    port_bandwidth: 126.72 GB/s  # 64 B per clock
    source: "capacity: NVIDIA's Hopper blog (copy); bandwidth: scaled from Ultrasonics Sonochemistry 106546; the rest: estimate"
  shared:
    count: 132
    capacity: 228 KiB
    bandwidth: 253.44 GB/s       # 128 B per clock
    latency: 13 ns
    source: "count, capacity: NVIDIA's Hopper blog (copy); the rest: estimate"
  registers:
    bandwidth: 3041 GB/s
    source: "capacity: NVIDIA's Hopper blog (copy); the rest: estimate"
  simt:
    rate: 7.92 G/s               # 128 lanes
    latency: 2.02 ns
    source: "rate: Lockwood's H100 page (third party); latency: estimate"
  fp64: {rate: 3.96 G/s, latency: 4.04 ns}
  tensor:
    shape: [16, 8, 16]           # one warp's quarter of the smallest wgmma, 64 x 8 x 16
    rate: 1.83 G/s
    latency: 17 ns
    source: "shape: TVM's PTX table; rate: Lockwood's H100 page (third party); latency: estimate"
  tensor_int8: {rate: 1.83 G/s, latency: 17 ns}
