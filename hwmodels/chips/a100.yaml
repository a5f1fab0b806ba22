# Rates are for one SM at 1410 MHz. docs/hardware.md lists the sources, most of which are third-party copies.
version: 1
name: NVIDIA A100 SXM4 40 GB
launch: 4 us
threads:
  arch: sm_80
  warp: 32
  per_core: 2048
  per_block: 1024
  blocks_per_core: 32
  registers_per_thread: 255
  scratch_per_block: 163 KiB
  scratch_reserved: 1 KiB
  source: "limits: NVIDIA's Hopper blog (copy); scratch: NVIDIA's Ampere tuning guide (copy)"
memory:
  name: dram
  kind: main
  capacity: 40 GiB
  bandwidth: 1555 GB/s
  latency: 400 ns
  alignment: 32 B                 # a sector
  source: "capacity, bandwidth: NVIDIA's comparison table (copy); the rest: estimate"
  children:
    - name: l2
      kind: cache
      capacity: 40 MiB
      bandwidth: 6091 GB/s        # the full die's 7219 GB/s, for 108 of its 128 SMs
      port_bandwidth: 90.24 GB/s  # 64 B per clock
      latency: 150 ns
      alignment: 32 B
      source: "capacity: NVIDIA's comparison table (copy); bandwidth: scaled from Ultrasonics Sonochemistry 106546; the rest: estimate"
      children:
        - name: shared
          kind: scratchpad
          count: 108
          capacity: 164 KiB
          bandwidth: 180.48 GB/s  # 128 B per clock
          latency: 18 ns          # 25 clocks
          alignment: 16 B
          banks: 32
          source: "count, capacity: NVIDIA's Hopper blog (copy); bandwidth: Ultrasonics Sonochemistry 106546; the rest: estimate"
          children:
            - name: registers
              kind: registers
              capacity: 256 KiB
              bandwidth: 2166 GB/s  # three operands for each of four warps, every clock
              alignment: 4 B
              source: "capacity: NVIDIA's Hopper blog (copy); the rest: estimate"
              units:
                - name: simt
                  kind: vector
                  width: 128 B      # a warp of 4-byte lanes
                  rate: 2.82 G/s    # 64 lanes
                  latency: 2.84 ns  # 4 clocks
                  source: "rate: NVIDIA's comparison table (copy); latency: estimate"
                - name: fp64
                  kind: vector
                  width: 256 B
                  dtypes: [float64]
                  rate: 1.41 G/s    # 32 lanes
                  latency: 5.67 ns
                - name: tensor
                  kind: matrix
                  shape: [16, 8, 16]
                  dtypes: [float16, bfloat16]
                  rate: 705 M/s
                  latency: 23 ns
                  source: "shape: TVM's PTX table; rate: NVIDIA's comparison table (copy); latency: estimate"
                - name: tensor_int8
                  kind: matrix
                  shape: [16, 8, 32]
                  dtypes: [int8]
                  rate: 705 M/s
                  latency: 23 ns
