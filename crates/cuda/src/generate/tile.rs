//! How threads share out some points, each of which has steps to combine.

use super::limits::{BLOCK, WARP};
use super::writer::{PhaseWriter, emit};

/// With this many threads, each with a few loads in flight, the largest GPUs keep their memory busy.
pub(super) const ENOUGH_THREADS: usize = 64 << 10;
/// What the memory system fetches at the least.
const SECTOR_BYTES: usize = 32;

/// Neighbouring threads take `width` points, and `height` such rows of threads share their steps.
/// Both are powers of two, and a block has whole tiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ThreadTile {
    pub width: usize,
    pub height: usize,
}

impl ThreadTile {
    /// A thread for each point.
    pub(super) const ALONE: Self = Self { width: 1, height: 1 };

    /// For memory that is adjacent along the steps. A thread takes at most `most_each` of them if
    /// a block is enough for that.
    pub(super) fn along_steps(points: usize, steps: usize, most_each: usize) -> Self {
        const MOST_STEPS_ALONE: usize = 2;
        if steps <= MOST_STEPS_ALONE {
            return Self::ALONE;
        }
        let mut height = steps.next_power_of_two().min(WARP);
        let wants_more = |height: usize| {
            let is_idle = points.saturating_mul(height) < ENOUGH_THREADS && steps >= 2 * height;
            is_idle || steps.div_ceil(height) > most_each
        };
        while height < BLOCK && wants_more(height) {
            height *= 2;
        }
        Self { width: 1, height }
    }

    /// For memory that is adjacent along the points, with this many bytes for each.
    pub(super) fn along_points(points: usize, steps: usize, point_bytes: usize) -> Self {
        const LEAST_EACH: usize = 4;
        let widest = points.min(WARP).next_power_of_two();
        let narrowest = SECTOR_BYTES.div_ceil(point_bytes).next_power_of_two().min(widest);
        let mut height = 1;
        while height * narrowest < BLOCK
            && points.saturating_mul(height) < ENOUGH_THREADS
            && steps >= 2 * height * LEAST_EACH
        {
            height *= 2;
        }
        if height == 1 { Self::ALONE } else { Self { width: widest.min(BLOCK / height), height } }
    }

    pub(super) fn blocks(self, points: usize) -> usize {
        points.div_ceil(BLOCK / self.height)
    }

    /// Declares the thread's `point`, its row `y`, and whether it `is_live`. One that is not repeats
    /// the last point, so that it meets the others' barriers, and must store nothing.
    pub(super) fn declare(self, w: &mut PhaseWriter, points: usize) {
        let Self { width, height } = self;
        if height == 1 {
            emit!(w, "if (id >= {points}) return;");
            return w.line("const I point = id, y = 0; const bool is_live = true;");
        }
        emit!(w, "const I y = thread / {width} % {height};");
        emit!(w, "const I given = id / {} * {width} + thread % {width};", width * height);
        emit!(w, "const bool is_live = given < {points};");
        emit!(w, "const I point = is_live ? given : {};", points - 1);
    }

    /// Gives each thread the totals of an array over its point's threads.
    pub(super) fn combine(self, w: &mut PhaseWriter, array: &str, combiner: &str) {
        if self.height > 1 {
            emit!(w, "combine<{}, {}>({array}, {combiner});", self.width, self.height);
        }
    }
}
