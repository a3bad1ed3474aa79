//! Attention, a tile of queries at a time.
//!
//! The queries of a tile share their keys and values, and go through the positions that matter to
//! any of them in stretches. Each stretch's weights are taken relative to the greatest score so
//! far, and what earlier stretches gave is scaled down when that grows.

mod operands;
mod shaping;
mod softmax;
mod tile;
mod tiling;

use hlostream_compile::kernel::Attending;
use hlostream_compile::view::{Layout, View};
use hlostream_ir::Attention;
use hlostream_ir::error::Result;
use hlostream_ir::tensor::ElementType;
pub(super) use operands::Attender;
use operands::Operands;
use shaping::Shaping;
use tile::QueryTile;

use super::context::{KernelContext, Routine, Scratch, pieces, share, split};
use super::machine::CodeTarget;
use super::product::Grouped;

/// Each tile packs the keys again, which then takes about a tenth of its time.
const MOST_TILE_ROWS: usize = 96;
const MOST_CUT_ROWS: usize = 12;
/// Fewer do not repay putting the keys and the values in pairs.
const LEAST_QUERIES_IN_HALVES: usize = 4;
/// Tiles are cut to make so many pieces, if each then has so many positions.
const PIECES_AND_POSITIONS: [[usize; 2]; 2] = [[4, 64], [64, 256]];

impl Attender {
    pub(super) fn new(attending: &Attending, target: CodeTarget) -> Result<Self> {
        let Attending { scale, ref shaping, is_in_bf16, batch_rank, ref views } = *attending;
        let dims = views[Attention::FIRST].layout.dims();
        let rows_of = |View { layout, .. }: &View| {
            Layout { start: layout.start, axes: layout.axes[..dims.len()].into() }.merged()
        };
        let [_, positions, depth, width] = attending.sizes();
        let queries = dims[batch_rank..].iter().product();
        let has_halves = |view: usize| views[view].element == ElementType::Bf16;
        let is_in_halves = is_in_bf16
            && queries >= LEAST_QUERIES_IN_HALVES
            && [Attention::QUERY, Attention::KEY, Attention::VALUE].map(has_halves) == [true; 3];
        Ok(Self {
            halves: Grouped::of_halves(target.level).filter(|_| is_in_halves),
            level: target.level,
            shaping: shaping.as_ref().map(|body| Shaping::new(body, target)).transpose()?,
            scale,
            rows: views.each_ref().map(rows_of),
            views: views.clone(),
            batches: dims[..batch_rank].iter().product(),
            queries,
            positions,
            depth,
            width,
        })
    }

    fn tile_rows(&self) -> usize {
        let most = (MOST_TILE_ROWS * 256 / (self.depth + self.width)).clamp(1, MOST_TILE_ROWS);
        let even = self.queries.div_ceil(self.queries.div_ceil(most));
        even.next_multiple_of(6).min(most).min(self.queries)
    }
}

/// A few tiles of a few queries each, as in decoding, are cut along their positions too. That orders
/// their sums, so it does not depend on the threads.
fn part_count(tiles: usize, height: usize, positions: usize) -> usize {
    let parts =
        PIECES_AND_POSITIONS.map(|[pieces, least]| pieces.div_ceil(tiles).min(positions / least));
    if height <= MOST_CUT_ROWS { parts.into_iter().fold(1, usize::max) } else { 1 }
}

impl Routine for Attender {
    unsafe fn run(&self, context: &KernelContext) -> Result<()> {
        let operands = Operands {
            of: self,
            origins: self.views.each_ref().map(|view| context.address(view.place)),
        };
        // SAFETY: the verifier has kept each view's rows within the frame.
        let tiles = unsafe { operands.tiles(self.tile_rows()) };
        let height = tiles.iter().map(|rows| rows.len()).max().unwrap_or(1);
        let count = tiles.len();
        let row_count = self.batches * self.queries;

        // SAFETY: as for the tiles.
        let typical = unsafe { operands.range(row_count / 2..row_count / 2 + 1) }.len();
        let row_ns = 20 + typical * (self.depth + self.width + 40) / 40;
        let cost_ns = row_count.max(6 * count).saturating_mul(row_ns);
        let pieces = pieces(context.pool, cost_ns);

        let rows_of = |tile: usize| tiles[tile].clone();
        let tile_bytes = QueryTile::size_bytes(self, height);
        let failure = parking_lot::Mutex::new(Ok(()));
        let record = |outcome: Result<()>| {
            if outcome.is_err() {
                *failure.lock() = outcome;
            }
        };

        let parts = part_count(count, height, typical);
        if parts > 1 {
            let mut scratch = Scratch::try_new(count * parts * tile_bytes)?;
            let memory = scratch.address();
            let tile = |piece: usize| {
                QueryTile::new(self, memory.at(piece as isize, tile_bytes), rows_of(piece / parts))
            };
            // SAFETY: the views are valid, each piece has its own memory, and all end before merging.
            unsafe {
                split(context.pool, count * parts, cost_ns, |some| {
                    some.for_each(|piece| {
                        record(tile(piece).attend(&operands, piece % parts, parts))
                    });
                });
                let merging_ns = count * parts * height * (30 + self.width / 2);
                split(context.pool, count, merging_ns, |some| {
                    for first in some.map(|index| index * parts) {
                        (first + 1..first + parts)
                            .for_each(|piece| tile(first).absorb(&tile(piece)));
                        tile(first).finish(&operands);
                    }
                });
            }
            return failure.into_inner();
        }

        let pieces = pieces.min(count);
        let attend = |piece: usize| {
            let mut scratch = Scratch::try_new(tile_bytes)?;
            for index in share(count, pieces, piece) {
                let tile = QueryTile::new(self, scratch.address(), rows_of(index));
                // SAFETY: the views are valid, and each tile has its own rows of the result.
                unsafe {
                    tile.attend(&operands, 0, 1)?;
                    tile.finish(&operands);
                }
            }
            Ok(())
        };
        context.pool.for_each(pieces, &|piece| record(attend(piece)));
        failure.into_inner()
    }

    fn scratch_bytes(&self, _threads: usize) -> usize {
        let height = self.tile_rows();
        let tiles = self.batches * self.queries.div_ceil(height);
        match part_count(tiles, height, self.positions) {
            1 => 0,
            parts => Scratch::counted_bytes(tiles * parts * QueryTile::size_bytes(self, height)),
        }
    }
}
