//! Dots as batches of strided matrix products, and convolutions.

use std::cmp::Reverse;

use hlostream_ir::tensor::{Dims, ElementType, Shape};
use hlostream_ir::{ConvolutionSpec, DotAxes, Node, Op, ValueId};

use super::{Lowerer, Tensor};
use crate::kernel::{Convolution, Kernel, Product};
use crate::passes::inverse;
use crate::view::{Axis, Layout, View};

const LHS: usize = 0;
const RHS: usize = 1;
const RESULT: usize = 2;

/// One loop of a product, with its stride in the two operands and the result.
#[derive(Clone, Copy)]
struct Loop {
    size: usize,
    strides: [isize; 3],
}

const NO_LOOP: Loop = Loop { size: 1, strides: [0; 3] };

impl Lowerer<'_> {
    pub(super) fn dot(&mut self, node: &Node, axes: &DotAxes) -> Option<Tensor> {
        let shape = self.graph.shape(node.results[0]);
        let sides =
            [(&axes.lhs_batch, &axes.lhs_contracting), (&axes.rhs_batch, &axes.rhs_contracting)];
        let depth = sides[LHS]
            .1
            .iter()
            .map(|&axis| self.graph.shape(node.operands[0]).dims()[axis])
            .product();
        let operand = self.graph.shape(node.operands[0]).element_type();
        let is_for_library =
            self.target.multiplies_integers_as_floats && !self.is_thin(node, axes, depth);
        let wide = exact_float(operand, shape.element_type(), depth)
            .filter(|_| is_for_library || operand == ElementType::Bool)
            .or_else(|| accumulator(operand, shape.element_type()))?;
        // Each operand as `[batch.., free.., depth]`.
        let [lhs, rhs] = [LHS, RHS].map(|side| {
            let (batch, contracting) = sides[side];
            let tensor = self.factor(node.operands[side], wide);
            let is_free = |axis: &usize| !batch.contains(axis) && !contracting.contains(axis);
            let mut order = batch.clone();
            order.extend((0..tensor.layout.axes.len()).filter(is_free));
            let mut dims = tensor.layout.select(&order).dims();
            dims.push(depth);
            order.extend_from_slice(contracting);
            let flat = self.reshape(tensor.transposed(&order), &dims);
            self.view(flat)
        });
        let order = self.storage_order(node.results[0], axes.lhs_batch.len());
        let stored: Dims = order.iter().map(|&axis| shape.dims()[axis]).collect();
        let element = self.narrow_throughout([lhs.element, rhs.element, shape.element_type()]);
        let stored = Shape::new(element.unwrap_or(wide), stored);
        let mut result = View::from(&self.draft.buffer(stored));
        result.layout = result.layout.select(&inverse(&order));
        let product = matrices([lhs, rhs, result.clone()], axes.lhs_batch.len());
        self.draft.kernel(Kernel::Product(Box::new(product)));
        // Narrowing in storage order keeps the benefit of that order.
        let narrowed = self.convert(Tensor::from(result).transposed(&order), shape.element_type());
        Some(narrowed.transposed(&inverse(&order)))
    }

    pub(super) fn convolution(&mut self, node: &Node, spec: &ConvolutionSpec) -> Option<Tensor> {
        if self.has_few_features(node, spec) {
            return None;
        }
        let input = self.tensor(node.operands[0]);
        let given = self.graph.shape(node.operands[0]).element_type();
        let of_weights = self.graph.shape(node.operands[1]);
        let wide = accumulator(given, spec.result)?;
        let depth = of_weights.element_count() / of_weights.dims().last()?;
        let [read, wide, element] = match self.paired(of_weights, wide) {
            Some(paired) => [paired, wide, wide],
            None => {
                let wide = exact_float(given, spec.result, depth).unwrap_or(wide);
                let wide = Some(wide).filter(|&wide| wide == ElementType::F32)?;
                let elements = [input.element, of_weights.element_type(), spec.result];
                let element = self.narrow_throughout(elements).unwrap_or(wide);
                [element, wide, element]
            }
        };
        let input = match input.element == read {
            true => self.slot(node.operands[0]),
            false => {
                let converted = self.convert(input, read);
                self.dense(converted)
            }
        };
        let weights = self.factor(node.operands[1], wide);
        let weights = self.view(weights);
        let result = self.draft.buffer(self.graph.shape(node.results[0]).with_element(element));
        let tensor = Tensor::from(&result);
        let kernel = Convolution { spec: spec.clone(), input, weights, result };
        self.draft.kernel(Kernel::Convolution(Box::new(kernel)));
        Some(self.convert(tensor, spec.result))
    }

    /// The type in which the kernel can read two input features at a time, for such weights.
    fn paired(&self, weights: &Shape, wide: ElementType) -> Option<ElementType> {
        let paired = match (weights.element_type(), wide) {
            (ElementType::Bf16, ElementType::F32) => ElementType::Bf16,
            (short, ElementType::I32) if Product::SHORT_INTEGERS.contains(&short) => {
                ElementType::I16
            }
            _ => return None,
        };
        let has_pairs = weights.dims()[weights.rank() - 2] > 1;
        (has_pairs && self.target.convolves_pairs.contains(&paired)).then_some(paired)
    }

    fn is_thin(&self, node: &Node, axes: &DotAxes, depth: usize) -> bool {
        let dims = self.graph.shape(node.operands[0]).dims();
        let batch: usize = axes.lhs_batch.iter().map(|&axis| dims[axis]).product();
        let free = |&operand: &ValueId| self.graph.shape(operand).element_count() / (batch * depth);
        node.operands.iter().map(free).any(|count| count <= Product::THIN)
    }

    /// The 16-bit type of two operands and their result, if the kernel can store that itself.
    fn narrow_throughout(&self, elements: [ElementType; 3]) -> Option<ElementType> {
        let is_narrow = elements[0].is_half();
        let applies =
            self.target.stores_narrow_products && is_narrow && elements == [elements[0]; 3];
        applies.then_some(elements[0])
    }

    /// Whether a convolution's features would leave most of a product's tile empty. A nest can put
    /// another axis across the lanes or the threads.
    fn has_few_features(&self, node: &Node, spec: &ConvolutionSpec) -> bool {
        const LEAST_FEATURES: usize = 6;
        let &[.., group_inputs, features] = self.graph.shape(node.operands[1]).dims() else {
            return false;
        };
        let is_depthwise = group_inputs == 1 && features == spec.feature_groups;
        let suited = self.target.depthwise_features;
        let fills_vectors =
            is_depthwise && suited.is_some_and(|step| features.is_multiple_of(step));
        features / spec.feature_groups < LEAST_FEATURES && !fills_vectors && self.fits_a_nest(node)
    }

    /// An operand in a type that a product which accumulates in `wide` can read.
    fn factor(&mut self, value: ValueId, wide: ElementType) -> Tensor {
        let tensor = self.tensor(self.unwidened(value, wide));
        match (tensor.element, wide) {
            (ElementType::F16 | ElementType::Bf16, ElementType::F32) => tensor,
            (short, ElementType::I32) if Product::SHORT_INTEGERS.contains(&short) => tensor,
            _ => self.convert(tensor, wide),
        }
    }

    /// The argument of bytes that a factor only widens to `i16`, which the kernel does by itself.
    fn unwidened(&self, value: ValueId, wide: ElementType) -> ValueId {
        let is_argument_of_bytes = |&source: &ValueId| {
            let element = self.graph.shape(source).element_type();
            self.graph.producer(source).is_none() && Product::SHORT_INTEGERS.contains(&element)
        };
        let widening =
            self.graph.producer(value).filter(|node| node.op == Op::Convert(ElementType::I16));
        let source = widening.map(|node| node.operands[0]).filter(is_argument_of_bytes);
        source.filter(|_| wide == ElementType::I32).unwrap_or(value)
    }

    /// The order in which to store a dot's axes: that of the transpose which alone uses it, unless
    /// that would interleave the matrices of the batch.
    fn storage_order(&self, value: ValueId, batch_rank: usize) -> Dims {
        let uses = self.uses[value.index()];
        let dims = self.graph.shape(value).dims();
        if let Some(user) = uses.last.filter(|_| uses.count == 1)
            && let Op::Transpose { permutation } = &self.graph.node(user).op
            && permutation
                .iter()
                .rfind(|&&axis| dims[axis] > 1)
                .is_some_and(|&axis| axis >= batch_rank)
        {
            return permutation.clone();
        }
        (0..dims.len()).collect()
    }
}

/// The type in which a product kernel sums, if there is such a kernel.
fn accumulator(operand: ElementType, result: ElementType) -> Option<ElementType> {
    use ElementType::{F32, F64, I32, I64};
    match (operand, result) {
        _ if operand.is_float() && result.is_float() => {
            Some(if operand == F64 || result == F64 { F64 } else { F32 })
        }
        _ if operand.is_integer() && result.is_integer() => {
            Some(if result.bits() > 32 { I64 } else { I32 })
        }
        _ => (operand == result && operand.is_complex()).then_some(result),
    }
}

/// A float type in which a product of bytes is exact, and much faster than in integers.
fn exact_float(operand: ElementType, result: ElementType, depth: usize) -> Option<ElementType> {
    let largest_term: usize = match (operand, result) {
        (ElementType::Bool, ElementType::Bool) => 1,
        (ElementType::I8, ElementType::I32) => 128 * 128,
        (ElementType::U8, ElementType::I32) => 255 * 255,
        _ => return None,
    };
    match depth.saturating_mul(largest_term) {
        0..=0x100_0000 => Some(ElementType::F32),
        0x100_0001..=0x7fff_ffff => Some(ElementType::F64),
        _ => None,
    }
}

/// Picks the largest matrices that strides can express, from operands of `[batch.., free.., depth]`
/// and a result of `[batch.., lhs free.., rhs free..]`. All other axes become the batch.
fn matrices(views: [View; 3], batch_rank: usize) -> Product {
    let [lhs, rhs, result] = views.each_ref().map(|view| &view.layout.axes);
    let lhs_rank = lhs.len() - 1;
    let rhs_rank = rhs.len() - 1;
    let depth =
        Loop { size: lhs[lhs_rank].size, strides: [lhs[lhs_rank].stride, rhs[rhs_rank].stride, 0] };
    let outer = result.iter().enumerate().map(|(at, axis)| {
        let strides = match at {
            _ if at < batch_rank => [lhs[at].stride, rhs[at].stride, axis.stride],
            _ if at < lhs_rank => [lhs[at].stride, 0, axis.stride],
            _ => [0, rhs[at - lhs_rank + batch_rank].stride, axis.stride],
        };
        Loop { size: axis.size, strides }
    });
    let mut loops: Vec<Loop> = outer.filter(|each| each.size > 1).collect();
    loops.sort_by_key(|each| Reverse(each.strides[RESULT]));
    loops.dedup_by(|inner, outer| {
        let adjoin = outer.strides == inner.strides.map(|stride| stride * inner.size as isize);
        if adjoin {
            *outer = Loop { size: outer.size * inner.size, strides: inner.strides };
        }
        adjoin
    });
    let mut take_without = |side: usize| {
        let candidates = (0..loops.len()).filter(|&at| loops[at].strides[side] == 0);
        let best = candidates.max_by_key(|&at| (loops[at].strides[RESULT] == 1, loops[at].size));
        best.map_or(NO_LOOP, |at| loops.remove(at))
    };
    let n = take_without(LHS);
    let m = take_without(RHS);
    let arrange = |side: usize, matrix: [Loop; 2]| {
        let axis = |each: &Loop| Axis { size: each.size, stride: each.strides[side] };
        let axes = loops.iter().chain(&matrix).map(axis).collect();
        View { layout: Layout { start: views[side].layout.start, axes }, ..views[side].clone() }
    };
    Product {
        lhs: arrange(LHS, [m, depth]),
        rhs: arrange(RHS, [depth, n]),
        result: arrange(RESULT, [m, n]),
    }
}
