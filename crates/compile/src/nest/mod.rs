//! Loop nests: the one form in which a back end can run elementwise work, reductions, windows,
//! scans, gathers, scatters, copies, products and convolutions, with any body and element type.
//!
//! A nest has axes, and terms that have a value at each point of the axes they depend on. It says
//! nothing of vectors, threads or the order of its parallel axes.

mod body;
mod fusion;
mod indexing;
mod operand;
mod product;
mod reduction;
mod reshape;

use hlostream_ir::eval::Scalar;
use hlostream_ir::tensor::{ElementType, Literal};
use hlostream_ir::{BinaryOp, Direction, Op};
use smallvec::SmallVec;

use super::kernel::{Kernel, Looped, Product};
use super::plan::Place;
use super::view::{Shift, View};

#[derive(Clone, Debug, Default)]
pub struct Nest {
    /// Outermost first. In a finished nest the reduced ones are last.
    pub axes: Vec<LoopAxis>,
    /// Each refers to earlier ones by their positions, but for a carried value's `next`.
    pub terms: Vec<Term>,
    /// At each point, every load comes before the stores.
    pub stores: Vec<Output>,
    /// Set if the steps may be cut into pieces whose carried terms start from this op's identity.
    /// The op then joins `initial` and the last values of the earlier pieces into a piece's start.
    pub joins_pieces: Option<BinaryOp>,
}

#[derive(Clone, Copy, Debug)]
pub struct LoopAxis {
    pub size: usize,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its points touch different memory, or only read it.
    Parallel,
    /// Its points may update the same memory, so they go one after another.
    Ordered,
    /// Its points touch different memory, but only while the axes outside it stand still.
    Window,
    /// Its points are the steps of reductions.
    Reduced,
}

pub type TermId = usize;

#[derive(Clone, Debug)]
pub struct Term {
    pub element: ElementType,
    pub kind: TermKind,
}

#[derive(Clone, Debug)]
pub enum TermKind {
    Load(Access),
    /// A scalar.
    Constant(Literal),
    /// As an `i32` or `i64`.
    Position(Affine),
    /// An elementwise op, or a special function.
    Apply(Op, SmallVec<[TermId; 3]>),
    /// Combines a term over the reduced axes, in any order, starting from the op's identity.
    Reduce(BinaryOp, TermId),
    /// Like a sum of a product, but the product need not be rounded.
    SumOfProducts([TermId; 2]),
    /// `initial` at the first step of the reduced axes, and then `next` of the step before.
    Carried {
        initial: TermId,
        next: TermId,
    },
    /// What a carried term would be after the last step.
    Last(TermId),
}

/// `start`, plus each axis's index times its stride. Missing strides are zero.
#[derive(Clone, Debug, Default)]
pub struct Affine {
    pub start: isize,
    pub strides: SmallVec<[isize; 6]>,
}

/// An element of memory at each point.
#[derive(Clone, Debug)]
pub struct Access {
    pub place: Place,
    pub element: ElementType,
    pub shifts: Vec<Shift>,
    pub position: Affine,
    pub offset: Option<Offset>,
}

/// An `i32` or `i64` term that is added to a position. If it is not in `0..=most`, `most` is.
#[derive(Clone, Copy, Debug)]
pub struct Offset {
    pub term: TermId,
    pub most: usize,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub term: TermId,
    pub access: Access,
    /// A boolean term without which nothing is stored.
    pub guard: Option<TermId>,
    /// Whether it is stored at each step of the reduced axes, and not once after them.
    pub each_step: bool,
}

impl Affine {
    /// The index of one axis.
    fn along(axis: usize) -> Self {
        let mut strides = SmallVec::from_elem(0, axis + 1);
        strides[axis] = 1;
        Self { start: 0, strides }
    }

    pub fn stride(&self, axis: usize) -> isize {
        self.strides.get(axis).copied().unwrap_or(0)
    }

    /// Adds `factor` times another.
    fn add(&mut self, other: &Self, factor: isize) {
        self.start += other.start * factor;
        self.strides.resize(self.strides.len().max(other.strides.len()), 0);
        for (stride, added) in self.strides.iter_mut().zip(&other.strides) {
            *stride += added * factor;
        }
    }
}

impl Access {
    fn new(view: &View, position: Affine) -> Self {
        let View { place, element, ref shifts, .. } = *view;
        Self { place, element, shifts: shifts.clone(), position, offset: None }
    }
}

impl TermKind {
    pub fn operands(&self) -> SmallVec<[TermId; 3]> {
        match self {
            Self::Apply(_, operands) => operands.clone(),
            Self::SumOfProducts(pair) => pair[..].into(),
            &Self::Carried { initial, next } => [initial, next][..].into(),
            &(Self::Reduce(_, operand) | Self::Last(operand)) => [operand][..].into(),
            Self::Load(access) => access.offset.iter().map(|offset| offset.term).collect(),
            Self::Constant(_) | Self::Position(_) => SmallVec::new(),
        }
    }

    /// Whether the term is known only after all the steps of the reduced axes.
    pub fn is_total(&self) -> bool {
        matches!(self, Self::Reduce(..) | Self::SumOfProducts(_) | Self::Last(_))
    }
}

impl Output {
    pub fn operands(&self) -> impl Iterator<Item = TermId> + Clone + use<> {
        let offset = self.access.offset.map(|offset| offset.term);
        [Some(self.term), self.guard, offset].into_iter().flatten()
    }
}

impl Nest {
    /// The nest that does a kernel's work, unless that is for a library.
    pub fn of(kernel: &Kernel) -> Option<Self> {
        let mut nest = Self::default();
        match kernel {
            Kernel::Fusion(fusion) => nest.fusion(fusion),
            Kernel::Copy { from, to } => nest.copy(from, to),
            Kernel::Product(product) => nest.product(product),
            Kernel::Looped(looped) => nest.looped(looped),
            Kernel::Convolution(_)
            | Kernel::Attention(_)
            | Kernel::Quantised(_)
            | Kernel::Op { .. } => return None,
        }
        Some(nest.simplified())
    }

    pub fn of_product(product: &Product) -> Self {
        let mut nest = Self::default();
        nest.product(product);
        nest.simplified()
    }

    /// Copies values to a view of the same dimensions and any type.
    pub fn of_conversion(from: &View, to: &View) -> Self {
        let mut nest = Self::default();
        nest.conversion(from, to);
        nest.simplified()
    }

    fn looped(&mut self, Looped { op, operands, results }: &Looped) {
        match op {
            Op::Reduce { axes, body } => self.reduce(axes, body, operands, results),
            Op::ReduceWindow { window, body } => {
                self.reduce_window(window, body, operands, results)
            }
            Op::SelectAndScatter { window, select, scatter } => {
                self.select_and_scatter(window, [select, scatter], operands, &results[0]);
            }
            Op::Gather { indexing, .. } => self.gather(indexing, operands, &results[0]),
            Op::Scatter { indexing, combine } => self.scatter(indexing, combine, operands, results),
            Op::Convolution(spec) => self.convolution(spec, operands, &results[0]),
            _ => self.elementwise(op, operands, &results[0]),
        }
    }

    /// How many points the axes of some roles have.
    pub fn count(&self, roles: &[Role]) -> usize {
        let axes = self.axes.iter().filter(|axis| roles.contains(&axis.role));
        axes.map(|axis| axis.size).fold(1, usize::saturating_mul)
    }

    pub fn point_count(&self) -> usize {
        self.count(&[Role::Parallel, Role::Ordered, Role::Window, Role::Reduced])
    }

    /// Adds an axis, and gives its index.
    fn axis(&mut self, size: usize, role: Role) -> Affine {
        self.axes.push(LoopAxis { size, role });
        Affine::along(self.axes.len() - 1)
    }

    fn term(&mut self, element: ElementType, kind: TermKind) -> TermId {
        self.terms.push(Term { element, kind });
        self.terms.len() - 1
    }

    fn element(&self, term: TermId) -> ElementType {
        self.terms[term].element
    }

    fn load(&mut self, access: Access) -> TermId {
        self.term(access.element, TermKind::Load(access))
    }

    fn store(&mut self, term: TermId, access: Access, each_step: bool) {
        self.stores.push(Output { term, access, guard: None, each_step });
    }

    fn constant(&mut self, scalar: Literal) -> TermId {
        self.term(scalar.shape().element_type(), TermKind::Constant(scalar))
    }

    fn apply(&mut self, op: Op, operands: &[TermId]) -> TermId {
        let element = op.result_element(self.element(operands[operands.len() - 1]));
        self.term(element, TermKind::Apply(op, operands.into()))
    }

    fn binary(&mut self, op: BinaryOp, a: TermId, b: TermId) -> TermId {
        self.apply(Op::Binary(op), &[a, b])
    }

    fn integer(&mut self, element: ElementType, number: i64) -> TermId {
        self.constant(Scalar::Int(number).to_literal(element))
    }

    /// An op of an integer term and a number.
    fn with_number(&mut self, op: BinaryOp, a: TermId, number: i64) -> TermId {
        let number = self.integer(self.element(a), number);
        self.binary(op, a, number)
    }

    fn compare(&mut self, direction: Direction, a: TermId, number: i64) -> TermId {
        let number = self.integer(self.element(a), number);
        self.apply(Op::Compare { direction, total_order: false }, &[a, number])
    }

    fn convert(&mut self, term: TermId, to: ElementType) -> TermId {
        if self.element(term) == to { term } else { self.apply(Op::Convert(to), &[term]) }
    }

    /// Whether two conditions hold, of which the first may be absent.
    fn and(&mut self, first: Option<TermId>, second: TermId) -> Option<TermId> {
        Some(first.map_or(second, |first| self.binary(BinaryOp::And, first, second)))
    }

    /// Whether an integer of 32 or 64 bits is in `0..=most`.
    fn is_within(&mut self, term: TermId, most: usize) -> TermId {
        let is_narrow = self.element(term).bits() == 32 && i32::try_from(most).is_ok();
        let unsigned =
            self.convert(term, if is_narrow { ElementType::U32 } else { ElementType::U64 });
        self.compare(Direction::Le, unsigned, most as i64)
    }

    /// The least and the greatest value of a position.
    pub fn range(&self, position: &Affine) -> [i128; 2] {
        let mut range = [position.start as i128; 2];
        for (axis, &stride) in self.axes.iter().zip(&position.strides) {
            range[usize::from(stride > 0)] += stride as i128 * (axis.size as i128 - 1);
        }
        range
    }

    /// The least and the greatest position that an access can have.
    pub fn reach(&self, access: &Access) -> [i128; 2] {
        let mut range = self.range(&access.position);
        range[1] += access.offset.map_or(0, |offset| offset.most as i128);
        for shift in &access.shifts {
            range[usize::from(shift.stride > 0)] += shift.stride as i128 * shift.most as i128;
        }
        range
    }

    fn position(&mut self, position: Affine) -> TermId {
        let most = self.range(&position).map(i128::unsigned_abs).into_iter().max().unwrap_or(0);
        self.term(index_type(most), TermKind::Position(position))
    }
}

/// The narrower of `i32` and `i64` that holds a magnitude.
fn index_type(most: u128) -> ElementType {
    if i32::try_from(most).is_ok() { ElementType::I32 } else { ElementType::I64 }
}
