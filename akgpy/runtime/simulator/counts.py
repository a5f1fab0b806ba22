"""What checking mode counts in one launch."""

from dataclasses import dataclass

SECTOR_BYTES = 32


@dataclass(frozen=True, slots=True)
class Counts:
    """A request is one instruction of one warp. The fields are in the order of their twins in machine.h."""

    global_requests: int
    used_bytes: int  # the different bytes of each global request
    sectors: int  # the different sectors of each global request
    block_used_bytes: int  # the different bytes that each block reads, plus those that it writes
    block_sectors: int  # likewise
    moved_bytes: int  # of global memory, lane by lane
    wide_bytes: int  # those of them in 128-bit accesses
    shared_requests: int
    bank_conflicts: int  # wavefronts beyond the fewest that the requests could take
    main_loop_requests: int  # the shared requests from each warp's first cp.async or ldmatrix to its last mma
    main_loop_conflicts: int
    barriers: int  # each counts once for a block
    mmas: int  # each counts once for a warp

    @property
    def sector_use(self) -> float:
        """The share of the bytes in the sectors of each request that it uses."""
        return self.used_bytes / (SECTOR_BYTES * self.sectors) if self.sectors else 1.0

    @property
    def block_sector_use(self) -> float:
        """The same, if a cache keeps each sector for as long as the block runs."""
        return self.block_used_bytes / (SECTOR_BYTES * self.block_sectors) if self.block_sectors else 1.0
