//! Operations in which all the replicas of a program meet.

use super::{Builder, Value};
use crate::error::{Result, ensure};
use crate::ir::lower::combiner;
use crate::ir::{BinaryOp, Collective, Op};

impl Builder {
    /// The number of the replica that runs, from 0, as a `u32` scalar.
    #[track_caller]
    pub fn replica_id(&self) -> Value {
        self.op(Op::DeviceIndex, &[])
    }
}

/// Collectives, over all the [replicas](Builder::replicated).
impl Value {
    /// The sum of every replica's value.
    #[track_caller]
    pub fn all_sum(&self) -> Value {
        self.all_reduce(BinaryOp::Add)
    }

    /// The mean of every replica's value. That of integers or booleans is an `f32`.
    #[track_caller]
    pub fn all_mean(&self) -> Value {
        self.inexact().all_sum() / self.builder().replicas()
    }

    /// The greatest of every replica's value, for each element.
    #[track_caller]
    pub fn all_max(&self) -> Value {
        self.all_reduce(BinaryOp::Maximum)
    }

    /// The least of every replica's value, for each element.
    #[track_caller]
    pub fn all_min(&self) -> Value {
        self.all_reduce(BinaryOp::Minimum)
    }

    /// Every replica's value, joined along `axis`.
    #[track_caller]
    pub fn all_gather(&self, axis: isize) -> Value {
        self.collective(|| Ok(Collective::AllGather { axis: self.axis(axis)? }))
    }

    /// This replica's share, along `axis`, of the sum of every replica's value.
    #[track_caller]
    pub fn reduce_scatter(&self, axis: isize) -> Value {
        self.collective(|| {
            let body = combiner(BinaryOp::Add, self.element()?)?;
            Ok(Collective::ReduceScatter { axis: self.axis(axis)?, body })
        })
    }

    /// Deals shares along `split_axis` out to the replicas, and joins those that this one gets along
    /// `concat_axis`.
    #[track_caller]
    pub fn all_to_all(&self, split_axis: isize, concat_axis: isize) -> Value {
        self.collective(|| {
            let split_axis = self.axis(split_axis)?;
            let concat_axis = self.axis(concat_axis)?;
            Ok(Collective::AllToAll { split_axis, concat_axis })
        })
    }

    /// Sends this from the first replica of each pair to the second. A replica that is sent nothing
    /// gets zeros. None may send or receive twice.
    #[track_caller]
    pub fn collective_permute(&self, pairs: impl AsRef<[(usize, usize)]>) -> Value {
        self.compose(|| {
            let replicas = self.builder().replicas();
            let mut sources = vec![None; replicas];
            for &(from, to) in pairs.as_ref() {
                let last = from.max(to);
                ensure!(last < replicas, InvalidProgram, "no replica {last} among {replicas}");
                let free = sources[to].is_none() && !sources.contains(&Some(from));
                ensure!(free, InvalidProgram, "({from}, {to}) repeats a sender or a receiver");
                sources[to] = Some(from);
            }
            Ok(self.op(Op::CollectivePermute { sources }))
        })
    }

    #[track_caller]
    fn all_reduce(&self, op: BinaryOp) -> Value {
        self.collective(|| Ok(Collective::AllReduce { body: combiner(op, self.element()?)? }))
    }

    #[track_caller]
    fn collective(&self, kind: impl FnOnce() -> Result<Collective>) -> Value {
        let groups = vec![Vec::from_iter(0..self.builder().replicas())];
        self.compose(|| Ok(self.op(Op::Collective { kind: kind()?, groups })))
    }
}
