//! Recognises the ops that cut a shard out of a whole tensor, and those that join shards.

use std::rc::Rc;

use hlostream_ir::tensor::{Dims, ElementType, Literal, ShardLayout};
use hlostream_ir::{Collective, Graph, Module, Node, Op, ValueId, eval};
use rustc_hash::FxHashMap;

/// A shard's start is a few small ops away from the device's index.
const MOST_DEPTH: usize = 8;
const MOST_ELEMENTS: usize = 1 << 12;

/// Evaluates, for every device, the values that depend on nothing but its index.
pub(super) struct CutFinder<'a> {
    module: &'a Module,
    known: FxHashMap<ValueId, Option<Rc<[Literal]>>>,
}

impl<'a> CutFinder<'a> {
    pub(super) fn new(module: &'a Module) -> Self {
        Self { module, known: FxHashMap::default() }
    }

    /// The layout, if `node` takes each partition's shard of its first operand.
    pub(super) fn layout_of_cut(&mut self, node: &Node) -> Option<ShardLayout> {
        let Op::DynamicSlice { sizes } = &node.op else { return None };
        let dims = self.module.graph.shape(node.operands[0]).dims();

        let mut starts = vec![Dims::new(); self.device_count()];
        for (axis, &start) in node.operands[1..].iter().enumerate() {
            let last = (dims[axis] - sizes[axis]) as i64;
            for (own, start) in starts.iter_mut().zip(&*self.on_each_device(start, 0)?) {
                own.push(integer(start)?.clamp(0, last) as usize);
            }
        }

        let first = &starts[..self.module.partitions];
        let replicas_agree = starts.chunks(first.len()).all(|replica| replica == first);
        ShardLayout::split(dims, sizes, first.to_vec()).filter(|_| replicas_agree)
    }

    fn device_count(&self) -> usize {
        self.module.replicas * self.module.partitions
    }

    fn on_each_device(&mut self, value: ValueId, depth: usize) -> Option<Rc<[Literal]>> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let evaluated = self.evaluate(value, depth);
        self.known.insert(value, evaluated.clone());
        evaluated
    }

    fn evaluate(&mut self, value: ValueId, depth: usize) -> Option<Rc<[Literal]>> {
        let graph = &self.module.graph;
        let node = graph.producer(value)?;
        let shape = graph.shape(value);
        let devices = 0..self.device_count();
        if node.op == Op::DeviceIndex {
            return Some(devices.map(|device| Literal::from(device as u32)).collect());
        }

        let is_simple = node.op.is_elementwise()
            || matches!(
                node.op,
                Op::Constant(_)
                    | Op::Reshape { .. }
                    | Op::Broadcast { .. }
                    | Op::DynamicSlice { .. }
            );
        if !is_simple || depth > MOST_DEPTH || shape.element_count() > MOST_ELEMENTS {
            return None;
        }
        let operands = node.operands.iter().map(|&operand| self.on_each_device(operand, depth + 1));
        let operands = operands.collect::<Option<Vec<_>>>()?;
        let on_device = |device: usize| {
            let own = Vec::from_iter(operands.iter().map(|all| all[device].clone()));
            eval::apply(&node.op, &own, std::slice::from_ref(shape)).ok()?.pop()
        };
        devices.map(on_device).collect()
    }
}

fn integer(scalar: &Literal) -> Option<i64> {
    let shape = scalar.shape().with_element(ElementType::I64);
    let converted =
        eval::apply(&Op::Convert(ElementType::I64), std::slice::from_ref(scalar), &[shape]);
    converted.ok()?[0].scalar().ok()
}

/// If `whole` is joined from shards: the value that is each device's shard, and their layout.
pub(super) fn joined_from(
    graph: &Graph,
    whole: ValueId,
    partitions: usize,
) -> Option<(ValueId, ShardLayout)> {
    let dims = graph.shape(whole).dims();
    let mut starts = vec![Dims::from_elem(0, dims.len()); partitions];
    let mut shard = whole;
    while let Some(node) = graph.producer(shard)
        && let Op::Collective { kind: Collective::JoinShards { axis }, groups } = &node.op
    {
        shard = node.operands[0];
        let size = graph.shape(shard).dims()[*axis];
        let places = groups.iter().flat_map(|group| group.iter().enumerate());
        for (place, &device) in places.filter(|&(_, &device)| device < partitions) {
            starts[device][*axis] += place * size;
        }
    }
    Some((shard, ShardLayout::split(dims, graph.shape(shard).dims(), starts)?))
}
