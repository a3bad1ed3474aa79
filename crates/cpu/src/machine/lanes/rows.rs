//! Between short rows that lie one after another, and a vector for each of their columns.
//!
//! The vectors must be full and not in halves. A row has two, three or four elements.

use smallvec::SmallVec;

use super::Lanes;
use crate::machine::function::MachineOp;

pub(crate) type Vectors<'a> = SmallVec<[Lanes<'a>; 4]>;

impl<'a> Lanes<'a> {
    /// One column of the rows that `runs` hold in order. A row is as long as there are runs.
    pub(crate) fn column(runs: &[Self], column: usize) -> Self {
        let unzip = |pair: &[Self], odd: bool| {
            pair[0].builder.apply(MachineOp::Unzip { odd }, pair[0].kind, pair)
        };
        match runs.len() {
            1 => runs[0],
            3 => {
                // Three shares no factor with the lanes, so each lane has the column in one run.
                let has_column = |run: usize| runs[run].lanes_of_column(run, column);
                let later = has_column(1).select(runs[1], runs[2]);
                has_column(0).select(runs[0], later).pick(column, 3)
            }
            _ => {
                let halved = runs.chunks(2).map(|pair| unzip(pair, column % 2 == 1));
                Self::column(&Vectors::from_iter(halved), column / 2)
            }
        }
    }

    /// The rows of some columns, in as many runs.
    pub(crate) fn rows(columns: &[Self]) -> Vectors<'a> {
        let zip = |a: Self, b: Self| {
            [false, true].map(|upper| a.builder.apply(MachineOp::Zip { upper }, a.kind, &[a, b]))
        };
        match *columns {
            [a, b] => Vectors::from_iter(zip(a, b)),
            [a, b, c, d] => {
                let pairs = zip(a, c).into_iter().zip(zip(b, d));
                pairs.flat_map(|(even, odd)| zip(even, odd)).collect()
            }
            _ => {
                let lanes = columns[0].builder.width().lanes;
                let third = (1..lanes).find(|step| 3 * step % lanes == 1).expect("lanes are even");
                let spread =
                    [0, 1, 2].map(|at| columns[at].pick((lanes - at % lanes) * third, third));
                let run = |run: usize| {
                    let has_column = |at: usize| spread[at].lanes_of_column(run, at);
                    has_column(0).select(spread[0], has_column(1).select(spread[1], spread[2]))
                };
                (0..3).map(run).collect()
            }
        }
    }

    pub(crate) fn reversed(self) -> Self {
        let last = self.builder.width().lanes - 1;
        self.pick(last, last)
    }

    fn pick(self, first: usize, step: usize) -> Self {
        let lanes = self.builder.width().lanes;
        if self.is_uniform() || [first % lanes, step % lanes] == [0, 1] {
            return self;
        }
        let source = self.builder.source_of(self.halves[0], self.builder.type_of(self.kind));
        if let Some(source) = source
            && let MachineOp::Pick { first: start, step: stride } = source.op
        {
            let [start, stride] = [start, stride].map(usize::from);
            let earlier = self.builder.whole(self.kind, source.arguments[0]);
            return earlier.pick(start + first * stride, step * stride);
        }
        let op = MachineOp::Pick { first: (first % lanes) as u8, step: (step % lanes) as u8 };
        self.builder.apply(op, self.kind, &[self])
    }

    /// The mask of the lanes in which a run of rows of three has a column.
    fn lanes_of_column(self, run: usize, column: usize) -> Self {
        let bits = self.kind.bits();
        // Each lane's number of thirds of a whole turn, whose top bits are that number modulo three.
        let thirds = self.builder.ramp(self.kind.int(), ((u64::MAX >> (64 - bits)) / 3 + 1) as i64);
        let before = run * self.builder.width().lanes % 3;
        (thirds >> (bits - 2)).eq(((column + 3 - before) % 3) as i64)
    }
}
