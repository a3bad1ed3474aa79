//! Convolutions, and their derivatives, which are convolutions too.

use std::borrow::Borrow;

use super::Value;
use crate::error::{Result, ensure, err};
use crate::ir::{ConvolutionSpec, Op, Window};
use crate::tensor::Dims;

/// Convolutions. The input and the result are `[batch, spatial.., feature]`, with any number of
/// spatial axes, and the kernel is `[spatial.., input feature, output feature]`.
///
/// Each list has an entry for every spatial axis, or is empty for steps of 1 or no padding.
impl Value {
    /// Slides `kernel` over this in steps of `strides`, after `padding` has put zeros before and
    /// after each spatial axis. As in neural networks, the kernel is not flipped.
    ///
    /// ```
    /// # use hlostream::{ElementType::F32, builder::Builder};
    /// let builder = Builder::new("layer");
    /// let images = builder.parameter("images", F32, [8, 28, 28, 1]);
    /// let kernel = builder.parameter("kernel", F32, [3, 3, 1, 16]);
    /// let features = images.conv(&kernel, [2, 2], [(1, 1), (1, 1)]);
    /// assert_eq!(features.shape()?.dims(), [8, 14, 14, 16]);
    /// # Ok::<(), hlostream::Error>(())
    /// ```
    #[track_caller]
    pub fn conv(
        &self,
        kernel: impl Borrow<Value>,
        strides: impl AsRef<[usize]>,
        padding: impl AsRef<[(i64, i64)]>,
    ) -> Value {
        self.conv_general(kernel, strides, padding, [], [], 1)
    }

    /// Like [`conv`](Self::conv), with the elements of the input and of the kernel first spread
    /// apart by their dilations. Dilating the input makes a transposed convolution.
    ///
    /// The input and output features are split into `groups`, and each group of outputs sees only
    /// its own inputs. The kernel has the input features of one group.
    #[track_caller]
    pub fn conv_general(
        &self,
        kernel: impl Borrow<Value>,
        strides: impl AsRef<[usize]>,
        padding: impl AsRef<[(i64, i64)]>,
        input_dilation: impl AsRef<[usize]>,
        kernel_dilation: impl AsRef<[usize]>,
        groups: usize,
    ) -> Value {
        let kernel = kernel.borrow();
        self.compose(|| {
            let rank = self.shape()?.rank();
            ensure!(
                rank >= 2 && kernel.shape()?.rank() == rank,
                InvalidProgram,
                "convolution: expected one rank of at least 2, found {self:?} and {kernel:?}"
            );
            let spatial = rank - 2;
            let strides = for_each_axis("strides", strides.as_ref(), spatial, 1)?;
            let padding = for_each_axis("padding", padding.as_ref(), spatial, (0, 0))?;
            let input_steps = for_each_axis("input_dilation", input_dilation.as_ref(), spatial, 1)?;
            let kernel_steps =
                for_each_axis("kernel_dilation", kernel_dilation.as_ref(), spatial, 1)?;
            let sizes = kernel.dims()?;
            let window = (0..spatial).map(|axis| Window {
                size: sizes[axis],
                stride: strides[axis],
                pad_low: padding[axis].0,
                pad_high: padding[axis].1,
                base_dilation: input_steps[axis],
                dilation: kernel_steps[axis],
            });
            convolve(self, kernel, window.collect(), groups)
        })
    }
}

fn for_each_axis<T: Copy>(name: &str, given: &[T], axes: usize, default: T) -> Result<Vec<T>> {
    if given.is_empty() {
        return Ok(vec![default; axes]);
    }
    let found = given.len();
    ensure!(
        found == axes,
        InvalidProgram,
        "convolution: `{name}` has {found} entries for {axes} spatial axes"
    );
    Ok(given.to_vec())
}

fn convolve(input: &Value, kernel: &Value, window: Vec<Window>, groups: usize) -> Result<Value> {
    let result = input.element()?;
    let spec = ConvolutionSpec { window, feature_groups: groups, highest_precision: false, result };
    Ok(input.builder().op(Op::Convolution(spec.into()), &[input.clone(), kernel.clone()]))
}

/// The gradient with respect to the operand at `position`, given that with respect to the result.
pub(super) fn share(
    spec: &ConvolutionSpec,
    operands: &[Value],
    position: usize,
    gradient: &Value,
) -> Result<Value> {
    let input = &operands[0];
    let kernel = &operands[1];
    for value in [input, kernel, gradient] {
        if value.shape()?.element_count() == 0 {
            return operands[position].zeros_like();
        }
    }
    match position {
        0 => input_share(spec, input, kernel, gradient),
        _ => kernel_share(spec, input, gradient),
    }
}

/// The flipped kernel slides over the gradient, from output features to input features.
fn input_share(
    spec: &ConvolutionSpec,
    input: &Value,
    kernel: &Value,
    gradient: &Value,
) -> Result<Value> {
    let spatial = spec.window.len();
    let mut windows = Vec::new();
    for (axis, window) in spec.window.iter().enumerate() {
        let input_span = span(input.dims()?[axis + 1], window.base_dilation);
        let result_span = span(gradient.dims()?[axis + 1], window.stride);
        let pad_low = i128::from(window.pad_low);
        windows.push(Window {
            stride: window.base_dilation,
            base_dilation: window.stride,
            pad_low: edge(span(window.size, window.dilation) - 1 - pad_low)?,
            pad_high: edge(input_span - result_span + pad_low)?,
            ..*window
        });
    }
    let flipped = kernel.op(Op::Reverse { axes: (0..spatial).collect() });
    let backward = swap_within_groups(&flipped, spatial, spec.feature_groups)?;
    convolve(gradient, &backward, windows, spec.feature_groups)
}

/// The gradient slides over the input, and the sum runs over the batch in place of the features.
fn kernel_share(spec: &ConvolutionSpec, input: &Value, gradient: &Value) -> Result<Value> {
    let spatial = spec.window.len();
    let mut windows = Vec::new();
    for (axis, window) in spec.window.iter().enumerate() {
        let size = gradient.dims()?[axis + 1];
        let input_span = span(input.dims()?[axis + 1], window.base_dilation);
        let reach = span(size, window.stride) + span(window.size, window.dilation) - 1;
        windows.push(Window {
            size,
            stride: window.dilation,
            dilation: window.stride,
            pad_high: edge(reach - input_span - i128::from(window.pad_low))?,
            ..*window
        });
    }
    let first_after_spatial = Dims::from_iter((1..=spatial).chain([0, spatial + 1]));
    let by_feature = swap_within_groups(input, 0, spec.feature_groups)?;
    let as_kernel = gradient.permuted(&first_after_spatial);
    let share = convolve(&by_feature, &as_kernel, windows, spec.feature_groups)?;
    Ok(share.permuted(&first_after_spatial))
}

/// Exchanges `axis` with the position within each of the last axis's `groups`.
fn swap_within_groups(value: &Value, axis: usize, groups: usize) -> Result<Value> {
    let mut dims = Dims::from_slice(value.dims()?);
    let last = dims.len() - 1;
    let group_size = dims[last] / groups;
    let split = value.with_dims(&[&dims[..last], &[groups, group_size]].concat());
    dims[last] = groups * dims[axis];
    dims[axis] = group_size;
    Ok(split.swap_axes(axis as isize, -1).with_dims(&dims))
}

/// How far `count` elements reach when they are `step` apart. There is at least one.
fn span(count: usize, step: usize) -> i128 {
    (count as i128 - 1) * step as i128 + 1
}

fn edge(width: i128) -> Result<i64> {
    width.try_into().map_err(|_| err!(LimitExceeded, "grad: a padding of {width} is too large"))
}
