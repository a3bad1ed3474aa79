//! Device indices and collectives, in terms of replicas and partitions.

use std::fmt;
use std::slice::from_ref;

use super::attributes::channel;
use super::text::table;
use super::{Printer, Typed};
use crate::Collective;

impl Printer<'_> {
    pub(super) fn device_index(&mut self, results: &[Typed]) -> fmt::Result {
        let partitions = self.module.partitions;
        if partitions == 1 {
            return self.line("stablehlo.replica_id", &[], "", results);
        }
        let [replica, first, partition] = [(); 3].map(|()| self.temporary(&results[0].1));
        self.line("stablehlo.replica_id", &[], "", from_ref(&replica))?;
        let count = self.constant((partitions as u32).into())?;
        self.line("stablehlo.multiply", &[replica, count], "", from_ref(&first))?;
        self.line("stablehlo.partition_id", &[], "", from_ref(&partition))?;
        self.line("stablehlo.add", &[first, partition], "", results)
    }

    fn new_channel(&mut self) -> String {
        self.temporaries += 1;
        channel(self.temporaries as u64, 1)
    }

    /// The attribute `name` of an op that works either across replicas or across partitions, with
    /// the rows that lie in the first partition or in the first replica.
    fn rows(&mut self, name: &str, rows: &[Vec<usize>], width: usize) -> String {
        let partitions = self.module.partitions;
        let in_one_replica =
            |row: &Vec<usize>| row.iter().all(|device| device / partitions == row[0] / partitions);
        let across_partitions = partitions > 1 && rows.iter().all(in_one_replica);
        let id = |&device: &usize| match across_partitions {
            true => (device < partitions).then_some(device as i64),
            false => device.is_multiple_of(partitions).then_some((device / partitions) as i64),
        };
        let ids: Vec<_> = rows.iter().filter_map(|row| row.iter().map(id).collect()).collect();
        let attribute = format!("{name} = {}", table(&ids, width));
        if across_partitions { format!("{attribute}, {}", self.new_channel()) } else { attribute }
    }

    pub(super) fn collective_attributes(
        &mut self,
        kind: &Collective,
        groups: &[Vec<usize>],
    ) -> String {
        let size = groups[0].len();
        let own = match kind {
            Collective::AllReduce { .. } => String::new(),
            Collective::ReduceScatter { axis, .. } => format!(", scatter_dimension = {axis} : i64"),
            Collective::AllGather { axis } | Collective::JoinShards { axis } => {
                format!(", all_gather_dim = {axis} : i64")
            }
            Collective::AllToAll { split_axis, concat_axis } => {
                return format!(
                    "{}, split_dimension = {split_axis} : i64, concat_dimension = {concat_axis} : i64, \
                     split_count = {size} : i64",
                    self.rows("replica_groups", groups, size)
                );
            }
        };
        let ids: Vec<_> = groups
            .iter()
            .map(|group| group.iter().map(|&device| device as i64).collect())
            .collect();
        let attributes = format!("replica_groups = {}{own}", table(&ids, size));
        match self.module.partitions {
            1 => attributes,
            _ => format!("{attributes}, {}, use_global_device_ids", self.new_channel()),
        }
    }

    /// A permutation in which a device has several targets is a broadcast, from itself too.
    pub(super) fn permute(
        &mut self,
        sources: &[Option<usize>],
        operands: &[Typed],
        results: &[Typed],
    ) -> fmt::Result {
        let mut pairs: Vec<_> =
            sources.iter().enumerate().filter_map(|(to, &from)| Some(vec![from?, to])).collect();
        pairs.sort_by_key(|pair| (pair[0], pair[0] != pair[1]));
        let fans = pairs.chunk_by(|a, b| a[0] == b[0]);
        let groups: Vec<Vec<_>> =
            fans.map(|fan| fan.iter().map(|pair| pair[1]).collect()).collect();
        let (name, attributes) = match groups.iter().map(Vec::len).max() {
            Some(width @ 2..) => {
                ("stablehlo.collective_broadcast", self.rows("replica_groups", &groups, width))
            }
            _ => ("stablehlo.collective_permute", self.rows("source_target_pairs", &pairs, 2)),
        };
        self.line(name, operands, &attributes, results)
    }
}
