//! Grows fusions one op at a time.
//!
//! An op joins the open fusions that compute its operands, if it reads them in their own order;
//! any other fusion that it needs is closed, which fixes that fusion's place among the steps. An
//! open fusion thus reads only memory that earlier steps wrote, and no cycle can form. A closed one
//! can still be told to store more of its expressions, so nothing is stored that is never read, and
//! nothing is computed twice.

use hlostream_ir::error::Result;
use hlostream_ir::tensor::{ElementType, Shape};
use hlostream_ir::{BinaryOp, Op, Origin};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::{Draft, Lowerer, Source, Tensor};
use crate::kernel::Kernel;
use crate::nest::{Expr, ExprKind, Fold, Fusion, Nest, Store};
use crate::plan::{Base, Place, PlanSlot, Step};
use crate::view::{Axis, Layout, View};

/// Bounds a kernel's registers, and the time that a back end takes to compile it.
const MOST_EXPRS: usize = 768;
/// Each reduction that needs an earlier one is another pass over the row, which may repeat the work
/// of all before it. Without a bound, a chain of them would cost the square of its length.
const MOST_PASSES: usize = 6;

pub(super) type ExprId = usize;
type FusionId = usize;

#[derive(Default)]
pub(super) struct Fusions {
    exprs: Vec<Member>,
    groups: Vec<GrowingFusion>,
    /// Every open group, and some that no longer are.
    maybe_open: Vec<FusionId>,
}

/// An expression, whose operands are [`ExprId`]s until its group is finished.
struct Member {
    expr: Expr,
    group: FusionId,
    stored: Option<Place>,
    /// The longest chain of reductions in its group that ends at it.
    passes: usize,
}

#[derive(Default)]
struct GrowingFusion {
    count: usize,
    columns: Option<usize>,
    members: Vec<ExprId>,
    stores: Vec<Store>,
    fold: Option<Fold>,
    /// Its step, once it is closed.
    step: Option<usize>,
    origin: Origin,
}

/// Where an op is computed: in a group, for each index or for each row.
#[derive(Clone, Copy, PartialEq)]
struct Site {
    group: FusionId,
    per_row: bool,
}

impl Fusions {
    /// How many values an expression has.
    fn count(&self, id: ExprId) -> usize {
        let member = &self.exprs[id];
        let group = &self.groups[self.exprs[id].group];
        group.count / group.columns.filter(|_| member.expr.per_row).unwrap_or(1)
    }

    /// The site in an open group at which a tensor is at hand without going through memory.
    fn site(&self, tensor: &Tensor) -> Option<Site> {
        let Source::Expr(id) = tensor.source else { return None };
        let Member { expr, group, .. } = &self.exprs[id];
        let layout = &tensor.layout;
        let count = self.count(id);
        if self.groups[*group].step.is_some() || layout.start != 0 {
            return None;
        }
        if layout.is_contiguous() && layout.count() == count {
            return Some(Site { group: *group, per_row: expr.per_row });
        }
        let columns = self.groups[*group].columns.filter(|_| expr.per_row)?;
        let axes = smallvec![Axis { size: count, stride: 1 }, Axis { size: columns, stride: 0 }];
        (layout.merged() == Layout { start: 0, axes }.merged())
            .then_some(Site { group: *group, per_row: false })
    }

    fn passes(&self, tensor: &Tensor) -> usize {
        if let Source::Expr(id) = tensor.source { self.exprs[id].passes } else { 0 }
    }

    fn add(&mut self, site: Site, element: ElementType, mut kind: ExprKind) -> ExprId {
        let earlier = kind.operands_mut().iter().map(|&id| self.exprs[id].passes).max();
        let passes = earlier.unwrap_or(0) + usize::from(matches!(kind, ExprKind::Reduce(..)));
        let expr = Expr { element, per_row: site.per_row, kind };
        self.groups[site.group].members.push(self.exprs.len());
        self.exprs.push(Member { expr, group: site.group, stored: None, passes });
        self.exprs.len() - 1
    }

    /// Makes one group of two over the same indices, if their rows agree, and gives it.
    fn merge(&mut self, a: FusionId, b: FusionId) -> Option<FusionId> {
        let [first, second] = [a, b].map(|id| &self.groups[id]);
        let agree = first.columns.zip(second.columns).is_none_or(|(a, b)| a == b);
        if !agree || first.members.len() + second.members.len() > MOST_EXPRS {
            return None;
        }
        let (kept, gone) =
            if first.members.len() >= second.members.len() { (a, b) } else { (b, a) };
        let gone = std::mem::take(&mut self.groups[gone]);
        gone.members.iter().for_each(|&id| self.exprs[id].group = kept);
        self.groups[kept].columns = self.groups[kept].columns.or(gone.columns);
        self.groups[kept].members.extend(gone.members);
        Some(kept)
    }

    fn close(&mut self, id: FusionId, draft: &mut Draft) {
        let group = &mut self.groups[id];
        if group.step.is_none() && !group.members.is_empty() {
            group.step = Some(draft.reserve());
        }
    }

    /// A closed group as a kernel, with its expressions numbered from 0 and each only once.
    fn finish(&self, mut group: GrowingFusion, positions: &mut [usize]) -> Fusion {
        group.members.sort_unstable();
        let mut exprs = Vec::with_capacity(group.members.len());
        let mut leaves = FxHashMap::default();
        for id in group.members {
            let mut expr = self.exprs[id].expr.clone();
            expr.kind.operands_mut().iter_mut().for_each(|operand| *operand = positions[*operand]);
            positions[id] = match expr.kind {
                ExprKind::Apply(..) | ExprKind::Reduce(..) => exprs.len(),
                _ => *leaves.entry(&self.exprs[id].expr).or_insert(exprs.len()),
            };
            if positions[id] == exprs.len() {
                exprs.push(expr);
            }
        }
        let GrowingFusion { count, columns, mut stores, mut fold, .. } = group;
        let outputs = stores.iter_mut().map(|store| &mut store.expr);
        outputs
            .chain(fold.iter_mut().map(|fold| &mut fold.expr))
            .for_each(|id| *id = positions[*id]);
        Fusion { count, columns, exprs, stores, fold }
    }
}

impl Lowerer<'_> {
    /// Applies an elementwise op.
    pub(super) fn apply(&mut self, op: Op, operands: &[Tensor], element: ElementType) -> Tensor {
        let site = self.meet(operands);
        let ids = operands.iter().map(|operand| self.read(site, operand)).collect();
        let id = self.fusions.add(site, element, ExprKind::Apply(op, ids));
        Tensor {
            source: Source::Expr(id),
            layout: Layout::dense(&operands[0].layout.dims()),
            element,
        }
    }

    /// The element of a flat table at each of some `i32` indices.
    pub(super) fn look_up(&mut self, table: &PlanSlot, indices: &Tensor) -> Tensor {
        let element = table.shape.element_type();
        let last = table.shape.element_count() as i32 - 1;
        let site = self.meet(std::slice::from_ref(indices));
        let kind = ExprKind::Lookup { table: table.place, last, index: self.read(site, indices) };
        let source = Source::Expr(self.fusions.add(site, element, kind));
        Tensor { source, layout: Layout::dense(&indices.layout.dims()), element }
    }

    pub(super) fn convert(&mut self, tensor: Tensor, to: ElementType) -> Tensor {
        if tensor.element == to { tensor } else { self.apply(Op::Convert(to), &[tensor], to) }
    }

    /// The same values, as an expression with a dense layout.
    pub(super) fn in_order(&mut self, tensor: &Tensor) -> Tensor {
        let site = self.meet(std::slice::from_ref(tensor));
        let source = Source::Expr(self.read(site, tensor));
        Tensor { source, layout: Layout::dense(&tensor.layout.dims()), element: tensor.element }
    }

    /// Combines the middle axis of a tensor seen as `outer × reduced × inner`; the result is flat.
    pub(super) fn combine(
        &mut self,
        op: BinaryOp,
        tensor: &Tensor,
        [outer, reduced, inner]: [usize; 3],
    ) -> Tensor {
        let columns = (inner == 1 && reduced <= Fusion::MOST_COLUMNS).then_some(reduced);
        if let Some(site) = self.fusions.site(tensor) {
            let has = self.fusions.groups[site.group].columns;
            let is_deep = self.fusions.passes(tensor) >= MOST_PASSES;
            if site.per_row || is_deep || has.is_some() && has != columns {
                self.fusions.close(site.group, &mut self.draft);
            }
        }
        let site = self.meet(std::slice::from_ref(tensor));
        let expr = self.read(site, tensor);
        let element = tensor.element;
        if columns.is_some() {
            self.fusions.groups[site.group].columns = columns;
            let id = self.fusions.add(
                Site { per_row: true, ..site },
                element,
                ExprKind::Reduce(op, expr),
            );
            return Tensor { source: Source::Expr(id), layout: Layout::dense(&[outer]), element };
        }
        let result = self.draft.buffer(Shape::new(element, [outer * inner]));
        self.fusions.groups[site.group].fold =
            Some(Fold { op, expr, outer, reduced, inner, result: result.place });
        self.fusions.close(site.group, &mut self.draft);
        (&result).into()
    }

    /// Whether an open fusion has this tensor at hand.
    pub(super) fn is_being_computed(&self, tensor: &Tensor) -> bool {
        self.fusions.site(tensor).is_some()
    }

    /// Like [`Self::is_being_computed`], for a fusion that reduces no rows.
    pub(super) fn is_being_computed_without_rows(&self, tensor: &Tensor) -> bool {
        let site = self.fusions.site(tensor);
        site.is_some_and(|site| self.fusions.groups[site.group].columns.is_none())
    }

    /// Has a fusion store a tensor at `to`, here and now.
    pub(super) fn compute_into(&mut self, tensor: &Tensor, to: View) {
        let site = self.meet(std::slice::from_ref(tensor));
        let expr = self.read(site, tensor);
        self.fusions.groups[site.group].stores.push(Store { expr, view: to });
        self.fusions.close(site.group, &mut self.draft);
    }

    /// The buffer that holds an expression's values.
    pub(super) fn spill(&mut self, id: ExprId) -> Place {
        let Member { ref expr, group, stored, .. } = self.fusions.exprs[id];
        if let Some(place) = stored {
            return place;
        }
        let slot = self.draft.buffer(Shape::new(expr.element, [self.fusions.count(id)]));
        self.fusions.groups[group].stores.push(Store { expr: id, view: (&slot).into() });
        self.fusions.close(group, &mut self.draft);
        self.fusions.exprs[id].stored = Some(slot.place);
        slot.place
    }

    /// Closes every fusion, before control flow or a write to memory that any of them may read.
    pub(super) fn close_all(&mut self) {
        for id in std::mem::take(&mut self.fusions.maybe_open) {
            self.fusions.close(id, &mut self.draft);
        }
    }

    /// Closes the fusions that read a buffer which is about to be updated.
    pub(super) fn close_readers(&mut self, base: Base) {
        // Looking through many would make lowering quadratic, and closing more is always right.
        const MOST_EXAMINED: usize = 16;
        let Fusions { exprs, groups, maybe_open } = &mut self.fusions;
        maybe_open.retain(|&id| groups[id].step.is_none() && !groups[id].members.is_empty());
        if maybe_open.len() > MOST_EXAMINED {
            return self.close_all();
        }
        let loads = |&id: &ExprId| match &exprs[id].expr.kind {
            ExprKind::Load(View { place, .. }) | ExprKind::Lookup { table: place, .. } => {
                place.base == base
            }
            _ => false,
        };
        let readers: SmallVec<[_; 4]> =
            maybe_open.iter().copied().filter(|&id| groups[id].members.iter().any(loads)).collect();
        readers.into_iter().for_each(|id| self.fusions.close(id, &mut self.draft));
    }

    pub(super) fn finish(mut self) -> Result<Draft> {
        let mut positions = vec![0; self.fusions.exprs.len()];
        for mut group in std::mem::take(&mut self.fusions.groups) {
            if let Some(step) =
                group.step.filter(|_| !group.stores.is_empty() || group.fold.is_some())
            {
                self.draft.origins[step] = std::mem::take(&mut group.origin);
                let fusion = self.fusions.finish(group, &mut positions);
                let work = (fusion.count + 8).saturating_mul(fusion.exprs.len());
                let kernel = Kernel::nest(Nest::of_fusion(&fusion)?, fusion.to_string(), work);
                self.draft.steps[step] = Step::Kernel(kernel);
            }
        }
        Ok(self.draft)
    }

    /// A site at which each of these tensors, which have one size, is at hand or in memory.
    fn meet(&mut self, operands: &[Tensor]) -> Site {
        for operand in operands {
            if let Source::Expr(id) = operand.source {
                let group = self.fusions.exprs[id].group;
                let is_full = self.fusions.groups[group].members.len() >= MOST_EXPRS;
                if is_full || self.fusions.site(operand).is_none() {
                    self.fusions.close(group, &mut self.draft);
                }
            }
        }
        let sites = operands.iter().filter_map(|operand| self.fusions.site(operand));
        let Some(mut host) = sites.max_by_key(|site| site.per_row) else {
            let group = self.fusions.groups.len();
            let count = operands[0].layout.count();
            self.fusions.groups.push(GrowingFusion {
                count,
                origin: self.draft.origin.clone(),
                ..GrowingFusion::default()
            });
            self.fusions.maybe_open.push(group);
            return Site { group, per_row: false };
        };
        for operand in operands {
            let Some(site) = self.fusions.site(operand).filter(|&site| site != host) else {
                continue;
            };
            let [ours, theirs] = [host, site].map(|site| self.fusions.groups[site.group].count);
            let alike = site.per_row == host.per_row && ours == theirs;
            match alike.then(|| self.fusions.merge(host.group, site.group)).flatten() {
                Some(merged) => host.group = merged,
                None => self.fusions.close(site.group, &mut self.draft),
            }
        }
        host
    }

    /// An expression for a tensor at a site that [`Self::meet`] gave for it.
    fn read(&mut self, site: Site, tensor: &Tensor) -> ExprId {
        let (element, kind) = match &tensor.source {
            &Source::Expr(id) if self.fusions.exprs[id].group == site.group => {
                if self.fusions.exprs[id].expr.per_row == site.per_row {
                    return id;
                }
                (tensor.element, ExprKind::Spread(id))
            }
            Source::Scalar(scalar) => (tensor.element, ExprKind::Constant(scalar.clone())),
            Source::Position => {
                let reach = |axis: &Axis| axis.stride.max(0) * axis.size as isize;
                let most =
                    tensor.layout.start + tensor.layout.axes.iter().map(reach).sum::<isize>();
                let element =
                    if i32::try_from(most).is_ok() { ElementType::I32 } else { ElementType::I64 };
                (element, ExprKind::Position(tensor.layout.merged()))
            }
            Source::Expr(_) | Source::Memory { .. } => {
                let view = self.view(tensor.clone());
                (view.element, ExprKind::Load(View { layout: view.layout.merged(), ..view }))
            }
        };
        let id = self.fusions.add(site, element, kind);
        if element == tensor.element {
            return id;
        }
        let convert = ExprKind::Apply(Op::Convert(tensor.element), smallvec![id]);
        self.fusions.add(site, tensor.element, convert)
    }
}
