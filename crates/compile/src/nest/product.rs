//! Products and convolutions as nests: a multiplication and reduced axes.

use std::cmp::Reverse;

use hlostream_ir::tensor::ElementType;
use hlostream_ir::{BinaryOp, ConvolutionSpec};

use super::operand::{KernelOperand, TensorIndex};
use super::reduction::accumulator;
use super::{Nest, Role, TermId, TermKind};
use crate::kernel::Product;
use crate::patterns::identity;
use crate::plan::PlanSlot;

impl Nest {
    pub fn of_product(product: &Product) -> Self {
        let mut nest = Self::default();
        nest.product(product);
        nest.simplified()
    }

    fn product(&mut self, Product { lhs, rhs, result }: &Product) {
        let axes = &result.layout.axes;
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|&axis| Reverse(axes[axis].stride.abs()));
        let mut points = vec![TensorIndex::default(); axes.len()];
        for axis in order {
            points[axis] = self.axis(axes[axis].size, Role::Parallel).into();
        }
        let row = axes.len() - 2;
        let column = axes.len() - 1;
        let step = TensorIndex::from(self.axis(lhs.layout.axes[column].size, Role::Reduced));
        let factors = [(lhs, column), (rhs, row)].map(|(view, summed)| {
            let mut indices = points.clone();
            indices[summed] = step.clone();
            let access = self.access(view, &indices);
            self.load(access)
        });
        let sum = self.sum_of_products(factors, result.element);
        let to = self.access(result, &points);
        self.store(sum, to, false);
    }

    pub(super) fn sum_of_products(&mut self, factors: [TermId; 2], result: ElementType) -> TermId {
        let operand = self.element(factors[0]);
        let wide = match operand {
            ElementType::F64 | ElementType::C128 => operand,
            _ if result == ElementType::Bool => ElementType::I64,
            _ if operand.real().is_float() && !result.real().is_float() => accumulator(operand),
            _ => accumulator(result),
        };
        let factors = factors.map(|factor| self.convert(factor, wide));
        let sum = self.term(wide, TermKind::SumOfProducts(factors));
        self.convert(sum, result)
    }

    pub(super) fn convolution(
        &mut self,
        spec: &ConvolutionSpec,
        operands: &[KernelOperand],
        result: &PlanSlot,
    ) {
        let input = &operands[0];
        let kernel = &operands[1];
        let features = result.shape.rank() - 1;
        let group_outputs = result.shape.dims()[features] / spec.feature_groups;
        let group_inputs = kernel.shape.dims()[features - 1];

        let mut points = self.indices(&result.shape.dims()[..features], |_| Role::Parallel);
        let group = self.axis(spec.feature_groups, Role::Parallel);
        let mut output = self.axis(group_outputs, Role::Parallel);
        output.add(&group, group_outputs as isize);
        points.push(output.into());
        let mut taps = self.indices(&kernel.shape.dims()[..features], |_| Role::Reduced);
        taps.push(points[features].clone());

        let mut is_inside = None;
        let mut indices = vec![points[0].clone()];
        for (at, window) in spec.window.iter().enumerate() {
            let size = input.shape.dims()[at + 1];
            let pair = [&points[at + 1], &taps[at]];
            indices.push(self.under_window(window, size, pair, &mut is_inside));
        }
        let mut feature = taps[features - 1].affine.clone();
        feature.add(&group, group_inputs as isize);
        indices.push(feature.into());

        let zero = self.constant(identity(BinaryOp::Add, input.shape.element_type()));
        let factors = [(input, &indices), (kernel, &taps)].map(|(operand, indices)| {
            let factor = self.read(operand, indices);
            self.provided(is_inside, factor, zero)
        });
        let sum = self.sum_of_products(factors, result.shape.element_type());
        let to = self.access_slot(result, &points);
        self.store(sum, to, false);
    }
}
