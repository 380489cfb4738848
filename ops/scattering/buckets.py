"""A scatter method that sums wide rows of floats in any order, with few atomics."""

from collections.abc import Iterator

from wgpu_backend.limits import buffer_size

from ..core.plan import Clear, Step
from ..core.splitting import ceil_div
from .methods import AnyOrder
from .piece import ScatterPiece


class Bucketed(AnyOrder):
    """A method that lists the tuples by block, and sums each block's rows without atomics.

    It suits wide rows of which several share a block, where a GPU's rate of float atomics would be
    the limit.
    """

    # Bucket sizes are in words. A bucket of five times the mean tuples per block is rarely full.
    LARGEST_BUCKET = 32
    BUCKET_SIZES = range(LARGEST_BUCKET, 4, -4)
    PLACES_PER_TUPLE = 5
    MIN_COLUMNS = 16

    def scratch(self, piece: ScatterPiece) -> dict[str, int]:
        """Return the bytes of the buckets, which list the tuples of each block."""
        places = min(self.PLACES_PER_TUPLE * piece.tuples, self.LARGEST_BUCKET * piece.blocks)
        return {"buckets": buffer_size(4 * places)}

    def fits(self, piece: ScatterPiece) -> bool:
        """Return whether a piece fits, and one thread can loop over all its columns."""
        return super().fits(piece) and piece.columns < self.limits.max_loop_iterations

    def bucket_size(self, piece: ScatterPiece) -> int | None:
        """Return the words per bucket, or None if plain atomics suit the piece better."""
        has_wide_rows = piece.columns >= self.MIN_COLUMNS and self.operands.vector_width(piece) == 4
        has_float_atomics = self.problem.dst.dtype.kind == "f" and self._is_native()
        if not (has_wide_rows and has_float_atomics and self._table(piece).kind == "none"):
            return None
        most = self.PLACES_PER_TUPLE * piece.tuples // piece.blocks
        # If most tuples would overflow their buckets, there is nothing to gain.
        is_crowded = piece.tuples > 2 * self.LARGEST_BUCKET * piece.blocks
        return None if is_crowded else next((n for n in self.BUCKET_SIZES if n <= most), None)

    def apply(self, piece: ScatterPiece) -> Iterator[Step]:
        """Yield the steps that fill and sum the buckets, or else those of plain atomics."""
        bucket_size = self.bucket_size(piece)
        if bucket_size is None:
            yield from super().apply(piece)
            return
        scratch, params = self.scratch_ranges(piece), {"bucket_size": bucket_size}
        yield Clear(scratch["buckets"]._replace(size=4 * bucket_size * piece.blocks))
        workgroups, work = ceil_div(piece.tuples, self.threads), self.work(piece)
        yield self.dispatch("bucket_fill", piece, workgroups, work, scratch, params)
        workgroups = ceil_div(piece.blocks * piece.columns // 4, self.threads)
        yield self.dispatch("bucket_fold", piece, workgroups, work, scratch, params, width=4)
